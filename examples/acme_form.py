"""An in-house form, in one file. Both the suite and `diff` can use it:

    pytest --impl-plugin=examples/acme_form.py --impl="run:..." --impl-reads=hf --impl-writes=acme
    shardcheck --plugin examples/acme_form.py diff acme-folder/ hf-folder/ --as-model

Its engine wants every matrix as [inputs, outputs], with q, k and v joined, and gate and up in turns.
"""

from collections.abc import Mapping
from typing import Any

from shardcheck import Refusal
from shardcheck.extending import Conventions, Model, add_form, views

NEEDED = {"attention_norm", "q", "k", "v", "o", "mlp_norm", "gate", "up", "down"}


def hold(model: Model, settings: Mapping[str, Any]) -> list[dict[str, views.View]]:
    roles = model.roles()
    if roles.conventions != Conventions() or any(layer.played.keys() != NEEDED for layer in roles.layers):
        raise Refusal("the engine runs only layers like Llama's")

    def of_rank(rank: int) -> dict[str, views.View]:
        def share(view: views.View, axis: int = 0) -> views.View:
            return views.share(view, axis, rank, settings["tp"])

        held = {"tokens": roles.ends["embedding"], "last_norm": roles.ends["norm"]}
        held["logits"] = views.transpose(roles.ends["head"])
        for number, layer in enumerate(roles.layers):
            of = layer.played
            matrices = {
                "qkv": views.concat([share(of["q"]), share(of["k"]), share(of["v"])]),
                "out": share(of["o"], 1),
                "wide": views.interleave([share(of["gate"]), share(of["up"])]),
                "narrow": share(of["down"], 1),
            }
            held |= {f"b{number}.{name}": views.transpose(view) for name, view in matrices.items()}
            held |= {f"b{number}.norm1": of["attention_norm"], f"b{number}.norm2": of["mlp_norm"]}
        return held

    return [of_rank(rank) for rank in range(settings["tp"])]


add_form("acme", hold, file="acme-{rank}.safetensors", sizes=["tp"], sweep=[{"tp": 2}, {"tp": 1}])
