"""Spellings of a setting that transformers keeps apart in a config, though they give one model."""

from typing import Any

from shardcheck.models.defaults import frozen
from shardcheck.models.defaults.frozen import Table
from shardcheck.models.quantisation import QUANTIZATION_KEY

# With these values a key says nothing. transformers 4 wrote most of them into every nested config.
_UNSET: Table = {
    **dict.fromkeys(
        ("add_cross_attention", "is_decoder", "is_encoder_decoder", "tie_encoder_decoder"), False
    ),
    **dict.fromkeys(("tf_legacy_loss", "torchscript", "use_bfloat16"), False),
    **dict.fromkeys(("architectures", "cross_attention_hidden_size", "finetuning_task", "prefix")),
    **dict.fromkeys(("problem_type", "task_specific_params", "tokenizer_class", "id2label", "label2id")),
    **dict.fromkeys(("rope_scaling", "sliding_window", QUANTIZATION_KEY)),
    "chunk_size_feed_forward": 0,
    "pruned_heads": {},
}
_YARN = {"beta_fast": 32, "beta_slow": 1, "truncate": True}
_MOST_LABELS = 100_000


def respelled(config: Table) -> Table:
    """What holds even for an architecture that is unknown."""
    result = {key: respelled(value) if isinstance(value, dict) else value for key, value in config.items()}
    if (dtype := result.pop("torch_dtype", None)) and result.get("dtype") is None:
        result["dtype"] = dtype
    if result.get("rope_scaling") and result.get("rope_parameters") not in (None, result["rope_scaling"]):
        # Which of the two counts depends on the architecture and the release.
        result["rope_parameters beside rope_scaling"] = result.pop("rope_parameters")
    if "rope_type" in result:
        result.pop("type", None)
    return {
        key: value
        for key, value in result.items()
        if not (value is None and (key == "dtype" or key.endswith("_token_id")))
    }


def plainest(full: Table) -> Table:
    """Of a config that has its defaults, and of each config inside it."""
    config = {
        key: plainest(value) if isinstance(value, dict) and "model_type" in value else value
        for key, value in respelled(full).items()
        if key not in _UNSET or value != _UNSET[key]
    }
    hidden, heads = config.get("hidden_size"), config.get("num_attention_heads")
    if config.get("head_dim") is None and type(hidden) is int and type(heads) is int and heads:
        config["head_dim"] = hidden // heads
    if isinstance(ends := config.get("eos_token_id"), list) and len(ends) == 1:
        config["eos_token_id"] = ends[0]
    if isinstance(rope := config.get("rope_parameters"), dict):
        per_layer_type = [each for each in rope.values() if isinstance(each, dict)]
        if per_layer_type:
            # transformers 5.10 can write these beside the tables, where no layer reads them.
            for key, idle in (("rope_theta", None), ("rope_type", "default")):
                if key in rope and rope[key] == idle:
                    del rope[key]
        for table in per_layer_type or [rope]:
            _rope(table, config)
    if isinstance(method := config.get(QUANTIZATION_KEY), dict):
        config[QUANTIZATION_KEY] = _quantisation(method)
    _labels(config)
    return config


def _rope(table: Table, config: Table) -> None:
    kind, length = table.get("rope_type"), "original_max_position_embeddings"
    if kind == "yarn":
        table |= {key: value for key, value in _YARN.items() if key not in table}
    # It takes over once the model is built.
    if kind in ("llama3", "yarn", "longrope") and length in config and table is config["rope_parameters"]:
        table[length] = config[length]
    if frozen.knows(config["model_type"]) and table.get("partial_rotary_factor") == 1:
        del table["partial_rotary_factor"]


def _quantisation(stated: Table) -> Table:
    """A save writes out every default of the method's own class."""
    defaults = frozen.data()["quantisation"].get(str(stated.get("quant_method")), {})
    for old in ("checkpoint_format", "version") if "format" in defaults and "bits" in defaults else ():
        if stated.get(old):
            stated = {key: value for key, value in stated.items() if key != old} | {"format": stated[old]}
    return {key: value for key, value in (defaults | stated).items() if value is not None}


def _labels(config: Table) -> None:
    """Labels that transformers made up only say how many there are."""
    count: Any = config.get("num_labels")
    if "id2label" not in config and type(count) is int and count <= _MOST_LABELS:
        config["id2label"] = {str(number): f"LABEL_{number}" for number in range(config.pop("num_labels"))}
    if isinstance(labels := config.get("id2label"), dict):
        if config.get("label2id") == {str(name): int(n) for n, name in labels.items() if n.isdecimal()}:
            del config["label2id"]
        if count == len(labels):
            config.pop("num_labels", None)
        if labels == {"0": "LABEL_0", "1": "LABEL_1"}:
            del config["id2label"]
