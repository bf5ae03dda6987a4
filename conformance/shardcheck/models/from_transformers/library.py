"""All that is asked of transformers. Only its own classes are built, so no remote code can run."""

import json
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from transformers.initialization import no_init_weights
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from shardcheck.contract.errors import Refusal
from shardcheck.contract.text import suggestion
from shardcheck.models.configs import Config


@contextmanager
def asking(what: str) -> Iterator[None]:
    """Keeps transformers quiet, and turns whatever it raises into a `Refusal`."""
    log = transformers.logging
    logger, has_bars = log.get_logger("transformers"), log.is_progress_bar_enabled()
    # To change its level would visit every logger there is, which takes a millisecond.
    voice = logger.handlers, logger.propagate
    logger.handlers, logger.propagate = [logging.NullHandler()], False
    log.disable_progress_bar()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Refusal:
        raise
    except Exception as error:
        reason = " ".join(f"{type(error).__name__}: {error}".split())
        raise Refusal(f"transformers cannot {what}: {reason:.300}") from error
    finally:
        logger.handlers, logger.propagate = voice
        if has_bars:
            log.enable_progress_bar()


def with_class(config: Config) -> dict[str, Any]:
    """The config, with the class of transformers that it is for in `architectures`."""
    kind, listed = config.get("model_type"), config.get("architectures")
    if not isinstance(kind, str):
        raise Refusal("model_type: is missing, so this is no config of a transformers model")
    lacks, remote = f"transformers {transformers.__version__} has no", "; remote code is never run"
    if kind not in transformers.CONFIG_MAPPING:
        hint = remote if "auto_map" in config else suggestion(kind, transformers.CONFIG_MAPPING.keys())
        raise Refusal(f"model_type: {lacks} {kind!r}{hint}")
    name = str(listed[0]) if isinstance(listed, list) and listed else ""
    if not _model_class(name):
        # transformers serves some classes that were published as remote code with one of its own.
        if "auto_map" in config and not name.endswith(("ForCausalLM", "LMHeadModel")):
            raise Refusal(f"architectures: {lacks} {name!r}{remote}")
        if kind not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
            raise Refusal(f"architectures: {lacks} {name!r}, and no causal language model of {kind}")
    named = {**config, "architectures": [name or MODEL_FOR_CAUSAL_LM_MAPPING_NAMES[kind]]}
    parsed = _parsed(config)
    if class_of(named).config_class is parsed.sub_configs.get("text_config"):
        # As AutoModelForCausalLM does, where the class is only the text model.
        return _saved(parsed.get_text_config()) | {key: named[key] for key in ("architectures", "dtype")}
    return named


def class_of(config: Config) -> Any:
    named = _model_class(config["architectures"][0])
    return named or _model_class(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES[config["model_type"]])


def knows(model_type: str) -> bool:
    return model_type in transformers.CONFIG_MAPPING


def in_full(config: Config) -> dict[str, Any]:
    """As transformers would save it, with every default filled in."""
    return _saved(_parsed(config))


def skeleton(config: Config) -> Any:
    """The model with no weights. It is in bfloat16, so that what stays float32 shows."""
    with torch.device("meta"), no_init_weights():
        model = built(config, torch.bfloat16)
    with asking("build it"):
        model.tie_weights()
    return model


def built(config: Config, dtype: torch.dtype) -> Any:
    parsed, default = _parsed(config), torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        with asking("build it"):
            return class_of(config)(parsed)
    finally:
        torch.set_default_dtype(default)


def as_loaded(config: Config, saved: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """The state dict of a float32 model that has loaded these."""
    with asking("load what it saves"):
        model, info = class_of(config).from_pretrained(
            None,
            config=_parsed(config),
            state_dict=dict(saved),
            dtype=torch.float32,
            output_loading_info=True,
        )
    for kind in ("missing", "unexpected"):
        if names := info[f"{kind}_keys"]:
            raise Refusal(f"transformers cannot load what it saves: {min(names)} is {kind}")
    return dict(model.state_dict())


def _model_class(name: str) -> Any:
    with asking(f"import {name}"):
        found = getattr(transformers, name, None)
        return found if isinstance(found, type) and issubclass(found, transformers.PreTrainedModel) else None


def _parsed(config: Config) -> Any:
    with asking("read the config"):
        values = json.loads(json.dumps(dict(config)), object_hook=_special_float)
        kind = transformers.CONFIG_MAPPING[config["model_type"]]
        # The usual `from_dict` only adds a line for the log, which takes five times as long as the rest.
        return kind.from_dict(values) if "from_dict" in vars(kind) else kind(**values)


def _special_float(table: dict[str, Any]) -> Any:
    """JSON has no infinity, so transformers writes it as a table."""
    return float(table["__float__"]) if table.keys() == {"__float__"} else table


def _saved(parsed: Any) -> dict[str, Any]:
    with asking("write the config"):
        return dict(json.loads(parsed.to_json_string()))
