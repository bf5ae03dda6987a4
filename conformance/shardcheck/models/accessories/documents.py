"""What chat templates, a generation config and a processor's configs mean, wherever each was saved."""

import re
from typing import Any

from shardcheck.models.accessories import files
from shardcheck.models.accessories.files import GENERATION_FILE, TOKENIZER_CONFIG, Folder

# What `generate` takes for a key that is not set.
_GENERATION_DEFAULTS = {
    **dict.fromkeys(("do_sample", "early_stopping", "remove_invalid_values", "renormalize_logits"), False),
    **dict.fromkeys(("output_scores", "return_dict_in_generate", "token_healing", "is_assistant"), False),
    **dict.fromkeys(("min_length", "no_repeat_ngram_size", "encoder_no_repeat_ngram_size"), 0),
    **dict.fromkeys(("epsilon_cutoff", "eta_cutoff", "diversity_penalty"), 0),
    **dict.fromkeys(("num_beams", "num_beam_groups", "num_return_sequences", "length_penalty"), 1),
    **dict.fromkeys(("temperature", "top_p", "typical_p", "repetition_penalty"), 1),
    **{"encoder_repetition_penalty": 1, "max_length": 20, "top_k": 50, "num_assistant_tokens": 20},
    **{"num_assistant_tokens_schedule": "constant", "assistant_confidence_threshold": 0.4},
    **{"assistant_lookbehind": 10, "target_lookbehind": 10},
}
# Its other keys, apart from those that only say how to get the same tokens.
_GENERATION_KEYS = re.compile(
    r"(forced_)?[be]os_token_id|(pad|decoder_start)_token_id|(max|min)_new_tokens|max_time|stop_strings|min_p"
    r"|top_h|(bad|force)_words_ids|exponential_decay_length_penalty|(begin_)?suppress_tokens|sequence_bias"
    r"|guidance_scale|watermarking_config|penalty_alpha|dola_layers|constraints|cache_(implementation|config)"
    r"|use_mtp|max_cache_len|output_logits|prompt_lookup_num_tokens|max_matching_ngram_size|speculation_type"
    r"|assistant_(early_exit|ensemble_weight)"
)
_COSMETIC = {"transformers_version", "_from_model_config", "_commit_hash", "processor_class", "chat_template"}
_COSMETIC |= {"use_cache", "output_attentions", "output_hidden_states"}
_SECTIONS = ("feature_extractor", "image_processor", "video_processor")


def templates(folder: Folder) -> dict[str, Any]:
    """By name. Files of their own replace all that the tokenizer's config has."""
    found = {
        name.removeprefix(f"{files.TEMPLATE_FOLDER}/").removesuffix(".jinja"): data.decode()
        for name, data in folder.matching(files.TEMPLATES).items()
        if name.endswith(".jinja")
    }
    if "chat_template" in found:
        found = {"default": found.pop("chat_template"), **found}
    found = found or _named(folder.json(TOKENIZER_CONFIG).get("chat_template"))
    found = {name: as_jinja_reads(text) for name, text in found.items()}
    if folder.matching(files.PROCESSOR):
        # A processor from before the .jinja files keeps its own.
        older = folder.json("chat_template.json") or folder.json("processor_config.json")
        for name, text in _named(older.get("chat_template")).items():
            if found.setdefault(name, as_jinja_reads(text)) != as_jinja_reads(text):
                found[f"the processor's {name}"] = as_jinja_reads(text)
    return found


def as_jinja_reads(template: str) -> str:
    return re.sub(r"\r\n?", "\n", template).removesuffix("\n")


def _named(stated: Any) -> dict[str, str]:
    if isinstance(stated, list):
        return {each["name"]: each["template"] for each in stated}
    return {"default": stated} if isinstance(stated, str) else dict(stated or {})


def generation(folder: Folder) -> dict[str, Any]:
    """Without its file, transformers takes what the model's config states, and none of its defaults."""
    if GENERATION_FILE in folder.files:
        stated = folder.json(GENERATION_FILE)
    else:
        inner: Any = next(filter(None, map(folder.config.get, ("decoder", "generator", "text_config"))), {})
        top = {key: value for key, value in folder.config.items() if value is not None}
        stated = {**inner, **top, "_from_model_config": True}
    table = {}
    for key, value in stated.items():
        is_known = key in _GENERATION_DEFAULTS or _GENERATION_KEYS.fullmatch(key)
        is_read = is_known or not (stated.get("_from_model_config") or key in _COSMETIC)
        if is_read and value not in (None, _GENERATION_DEFAULTS.get(key)):
            table[key] = value
    if isinstance(stops := table.get("eos_token_id"), list):
        table["eos_token_id"] = sorted({*stops}) if len({*stops}) != 1 else stops[0]
    return table


def processor(folder: Folder) -> dict[str, Any]:
    """By section. transformers 5 saves them all in processor_config.json, and reads that first."""
    own, first = dict(folder.json("processor_config.json")), folder.json("preprocessor_config.json")
    is_audio = "sampling_rate" in first and "image_processor_type" not in first
    sections = {
        "feature_extractor" if is_audio else "image_processor": first,
        "video_processor": folder.json("video_preprocessor_config.json"),
        "audio_tokenizer": folder.json("audio_tokenizer_config.json"),
    }
    sections |= {key: own.pop(key) for key in _SECTIONS if key in own}
    stated = {
        section: {key: value for key, value in table.items() if key not in _COSMETIC}
        for section, table in (sections | {"own": own}).items()
    }
    return {section: table for section, table in stated.items() if table}
