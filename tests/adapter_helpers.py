"""Adapter files for tests, from the corpus or from generated recipes."""

import shutil

from hypothesis import strategies as st

from shardcheck.contract.data import CASES

LAYERS = [f"model.layers.{layer}.{name}" for layer in (0, 1, 11) for name in ("attn.q", "attn.qq", "mlp.q")]
_KEYS = ["q", "qq", "attn.q", "1.attn.q", "layers.1", "q+", r"layers\.\d+\.mlp\.q", "^model.layers.0.attn.q"]


def inputs_of(case_id, tmp_path):
    """A copy of a built-in case's input folder."""
    return shutil.copytree(CASES / case_id / "input", tmp_path / "input")


def write_inputs(case, folder):
    for name, data in case.inputs.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


@st.composite
def peft_recipes(draw):
    """Exact merges, with every way to choose modules, ranks and scales. `model.head` is always adapted."""
    powers = st.sampled_from([1, 2, 4, 8])
    rslora = draw(st.booleans())
    ranks = st.sampled_from([1, 4] if rslora else [1, 2, 4])
    config = {
        "r": draw(ranks),
        "lora_alpha": draw(powers),
        "use_rslora": rslora,
        "use_dora": draw(st.booleans()),
        "rank_pattern": draw(st.dictionaries(st.sampled_from(_KEYS), ranks, max_size=3)),
        "alpha_pattern": draw(st.dictionaries(st.sampled_from(_KEYS), powers, max_size=3)),
        "exclude_modules": draw(st.sampled_from([None, ["mlp.q"], r".*\.11\..*"])),
        "modules_to_save": draw(st.sampled_from([None, ["mlp"], ["0.attn.qq"]])),
    }
    if draw(st.booleans()):
        config["target_modules"] = draw(st.sampled_from([r".*\.(q|head)", r".*attn\.q+|model.head"]))
    else:
        config["target_modules"] = ["model.head", *draw(st.lists(st.sampled_from(_KEYS[:4]), unique=True))]
        if layers := draw(st.sampled_from([None, [1], [0, 11]])):
            config |= {
                "layers_to_transform": layers,
                "layers_pattern": draw(st.sampled_from([None, "layers"])),
            }
    sizes = st.lists(st.integers(1, 6), min_size=2, max_size=2)
    return {
        "operation": "merge_adapter",
        "tensors": {f"{name}.weight": draw(sizes) for name in [*LAYERS, "model.head"]},
        "kinds": {"model.head": draw(st.sampled_from(["linear", "conv1d", "embedding"]))},
        "adapter": {"config": config},
        "fit_base": config["use_dora"],
    }
