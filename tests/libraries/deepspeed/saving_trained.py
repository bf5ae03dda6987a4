"""Saving after each of two steps, with the settings that move parameters within the flat buffers."""

from functools import partial

from tests.libraries.deepspeed.saving import engine_of, run

OPTIONS = {
    "zero2": {"round_robin_gradients": True, "parameter_alignment": True},
    "zero3": {"sub_group_size": 1},
}


def loss(module):
    """Each module reads its own parameters, since stage 3 gathers them only while it runs."""
    own = sum(parameter.float().square().sum() for parameter in module.parameters(recurse=False))
    return own + sum(child() for child in module.children())


def save(case, folder):
    engine = engine_of(case, {"bf16": {"enabled": True}}, **OPTIONS[case.profile])
    for module in engine.module.modules():
        module.forward = partial(loss, module)
    for _ in range(2):
        engine.backward(engine())
        engine.step()
        engine.save_checkpoint(str(folder))


if __name__ == "__main__":
    run(save)
