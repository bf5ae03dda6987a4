"""The model of any config: from its architecture's table, or else from transformers, imported only then."""

from dataclasses import replace
from importlib.util import find_spec

from shardcheck.contract.errors import Refusal
from shardcheck.models.assigning import family_roles
from shardcheck.models.catalogue import architectures, describe, has_table, with_roles
from shardcheck.models.configs import Config, meaning
from shardcheck.models.model import Model
from shardcheck.models.roles import Conventions
from shardcheck.tensors.dtypes import FLOATS


def model_of(config: Config) -> Model:
    """At the config's own size. Raises `Refusal`."""
    if has_table(config):
        return describe(config)
    if not find_spec("transformers"):
        what = (
            f"model_type: {config.get('model_type')!r:.60}, of the class {config.get('architectures')!r:.80},"
        )
        hint = "pip install 'shardcheck[models]', or say how its names map with --statements"
        raise Refusal(
            f"{what} is not built in, and transformers is not installed: {hint}", "invalid_document"
        )
    from shardcheck.models.from_transformers.library import in_full, with_class
    from shardcheck.models.from_transformers.observing import observed

    stated = meaning(config)
    if (dtype := stated.get("dtype") or stated.get("text_config.dtype") or "float32") not in FLOATS:
        raise Refusal(f"dtype: {dtype!r:.40} is not one of {', '.join(FLOATS)}", "invalid_document")
    model = observed(with_class({**config, "dtype": dtype}))
    # A table's shapes need the sizes that the config leaves to their defaults.
    model = replace(model, config=in_full(config))
    return replace(with_roles(model, lambda: _measured(config)), config=config)


def _measured(config: Config) -> Conventions:
    from shardcheck.models.from_transformers.measuring import measured
    from shardcheck.models.from_transformers.observing import observed
    from shardcheck.models.from_transformers.shrinking import shrink

    tiny = observed(shrink(config))
    return measured(tiny, family_roles(tiny, architectures()))
