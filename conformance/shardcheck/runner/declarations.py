"""Refuses a declaration that nothing would act on, since its author takes it to be tested."""

from shardcheck.contract.errors import InputError
from shardcheck.contract.protocol import Greeting

# The operations whose cases each declaration bears on.
_USED_BY = {
    "statements": ("reshard",),
    "output_dtype": ("reshard", "convert_model"),
    "reads": ("convert_model",),
    "writes": ("convert_model",),
    "engine": ("convert_model",),
    "models": ("convert_model",),
    "head_multiple": ("convert_model",),
    "drops": ("convert_model",),
}


def refuse_unused(greeting: Greeting) -> None:
    """Raises `InputError`."""
    for key, operations in _USED_BY.items():
        if getattr(greeting, key) is not None and not {*operations} & {*greeting.operations}:
            raise InputError(
                f"`{key}` is only for {' and '.join(operations)}, and {greeting.name} offers "
                f"{', '.join(greeting.operations) or 'nothing'}. Remove it, or rename it if it is your own"
            )
    if greeting.models == ():
        raise InputError(f"{greeting.name} declares no `models`; leave that out to get every built-in one")
