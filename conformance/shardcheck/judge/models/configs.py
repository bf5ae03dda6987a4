"""Whether the config.json of an answer describes the model that was asked for."""

from shardcheck.contract.errors import Refusal
from shardcheck.forms.conversion import Conversion
from shardcheck.models.catalogue import describe
from shardcheck.models.configs import meaning
from shardcheck.tensors.dtypes import FLOATS, itemsize

# A key that is left out gets a default, which only transformers knows. These never have our values.
_NEVER_DEFAULT = ("model_type", "rope_theta", "rms_norm_eps")
# A converter may fairly set these for itself.
_FREE = ("architectures", "bos_token_id", "eos_token_id", "pad_token_id", "dtype", "num_nextn_predict_layers")


def config_difference(conversion: Conversion, config: object) -> str | None:
    if not isinstance(config, dict):
        return "it is not a JSON object"
    model = conversion.target.model
    wanted, given = meaning(model.config), meaning(config)
    for key, value in wanted.items():
        if key in given and key.rpartition(".")[2] not in _FREE and value != given[key] and value is not None:
            return f"{key} is {given[key]!r:.80}, not {value!r:.80}"
    for key in conversion.source.model.config.keys() - model.config.keys():
        if config.get(key):
            return f"it still has {key}"
    dtype = given.get("dtype")
    if dtype in FLOATS and dtype != wanted["dtype"] and itemsize(dtype) <= itemsize(wanted["dtype"]):
        return f"dtype is {dtype}, so transformers would round the {wanted['dtype']} weights"
    try:
        ours = describe(model.config)
    except Refusal:
        return None if "model_type" in given else "it has no model_type"
    for key in wanted.keys() - given.keys():
        if key.rpartition(".")[2] in _NEVER_DEFAULT and not key.endswith(".model_type"):
            return f"it has no {key}"
    try:
        theirs = describe(config | {"dtype": wanted["dtype"], "torch_dtype": wanted["dtype"]})
    except Refusal as refusal:
        return str(refusal)
    # transformers builds no MTP layer, whatever the config says.
    shapes = [{n: t.shape for n, t in m.without({"mtp"}).tensors.items()} for m in (ours, theirs)]
    if different := sorted(name for name, _ in shapes[0].items() ^ shapes[1].items()):
        return f"by it, {different[0]} is {shapes[1].get(different[0], 'not there')}"
    return None
