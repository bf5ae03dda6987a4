"""Saving after each of two steps, with the settings that move parameters within the flat buffers."""

from tests.libraries.deepspeed.saving import engine_of, run

OPTIONS = {
    "zero2": {"round_robin_gradients": True, "parameter_alignment": True},
    # Small parameters stay gathered by default, which lets the loss reach them without their modules.
    "zero3": {"sub_group_size": 1},
}


def save(case, folder):
    engine = engine_of(case, {"bf16": {"enabled": True}}, **OPTIONS[case.profile])
    for _ in range(2):
        engine.backward(engine())
        engine.step()
        engine.save_checkpoint(str(folder))


if __name__ == "__main__":
    run(save)
