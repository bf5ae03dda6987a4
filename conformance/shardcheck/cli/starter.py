"""A shardcheck implementation. Run it with: pytest --impl=THIS_FILE.py:MyLoader"""

import torch

import shardcheck


class MyLoader:
    version = "0.1"
    # You get only the cases that need no more than these. Add to them as your code
    # learns more (`shardcheck features` lists them), or delete the line to get the standard ones.
    features = ("bfloat16", "float16", "uneven", "inner_cut", "tiles", "replicas", "target_sharded")
    # Add "structure" and "integrity" once your code checks its input. It refuses by raising
    # shardcheck.Refusal, or by any error named in `with shardcheck.refusing(YourError):`.
    grades = ("values",)

    def reshard(self, request: shardcheck.Request) -> dict[str, torch.Tensor]:
        # Your code goes here: join the stored fragments...
        whole: dict[str, torch.Tensor] = {}
        for fragment in request.fragments:
            stored = request.load(fragment)
            tensor = whole.setdefault(fragment.logical_tensor_id, stored.new_zeros(fragment.global_shape))
            tensor[fragment.box.slices] = stored

        # ...and here: cut out each piece that is wanted.
        return {t.payload_key: whole[t.logical_tensor_id][t.box.slices] for t in request.targets}
