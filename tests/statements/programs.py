"""Random valid programs, as recipes. They keep clear of Paddle's known failures."""

import math
import random
from typing import NamedTuple

DTYPES = ("float32", "float16", "bfloat16")


class Known(NamedTuple):
    shape: list
    dtype: str


def random_recipe(seed, operation):
    return _Builder(random.Random(seed)).recipe(operation) | {"name": f"seed-{seed}"}


class _Builder:
    def __init__(self, rng):
        self.rng = rng
        self.reverse, self.with_moments = rng.random() < 0.2, rng.random() < 0.15
        self.rank = rng.choice([1, 2, 2, 3, 3, 4])
        self.tensors, self.names, self.statements = {}, {}, []
        # The fused tensors of each side: (name, mesh axis, dimension). Each has a mesh axis of its own.
        self.cuts = {"source": [], "target": []}
        self.mesh = {"source": {}, "target": {}}
        self.finished = []

    def recipe(self, operation):
        rng = self.rng
        for name in ("a", "b")[: rng.randint(1, 2)]:
            self.source(name, self.shape())
        rng.choice([self.layers, self.experts, self.fused, self.fused, lambda: None])()
        for _ in range(rng.randint(1, 7)):
            rng.choice(
                [self.rename, self.concat, self.concat, self.split, self.split, self.permute, self.cast]
            )()
        wanted = rng.sample(sorted(self.names), min(len(self.names), 4)) + self.finished
        recipe = {"operation": operation, "reverse": self.reverse}
        if rng.random() < 0.1:
            self.source("spare", self.shape())
            self.say(["spare"], ["_"])
            self.say(["_"], ["fresh"])
            recipe["added"] = {"fresh": self.shape()}
        if self.with_moments:
            wanted += [f"{name}.moment1_0" for name in wanted]
        return recipe | {
            "tensors": self.tensors,
            "statements": self.statements[::-1] if self.reverse else self.statements,
            "wanted": wanted,
            **{side: self.layout(side, operation) for side in ("source", "target")},
        }

    def layout(self, side, operation):
        rng = self.rng
        rules = [{"match": f"{name}*", "dims": {axis: dim}} for name, axis, dim in self.cuts[side]]
        rules.append(
            {"match": "*", "dims": {"tp": rng.randrange(self.rank)}, "pad_to": rng.choice([1, 1, 4])}
        )
        layout = {"mesh": {"tp": rng.randint(1, 3), **self.mesh[side]}, "shard": rules, "deduplicate": True}
        if operation == "reshard" and rng.random() < 0.25:
            layout["mesh"]["dp"] = 2
            layout["flat"] = [{"match": "*", "over": "dp", "joined": False}]
        return layout

    def shape(self, axis=None, size=None):
        return [size if n == axis else self.rng.choice([1, 2, 2, 3, 4]) for n in range(self.rank)]

    def source(self, name, shape):
        for suffix in ("", ".moment1_0")[: 1 + self.with_moments]:
            values = [self.rng.uniform(-999, 999) for _ in range(math.prod(shape))]
            self.tensors[name + suffix] = {"shape": shape, "values": values}
        self.names[name] = Known(shape, "float32")

    def say(self, left, right, *attributes):
        """Writes the statement that has this effect in the program's direction."""
        left, right = (right, left) if self.reverse else (left, right)
        self.statements.append(f"{', '.join(left)} -> {', '.join([*right, *attributes])}")

    def pick(self):
        name = self.rng.choice(sorted(self.names))
        return name, *self.names[name]

    def bind(self, shape, dtype):
        name = self.rng.choice(["a", "b", "t", "u", "v", "w", "x"])
        self.names[name] = Known(shape, dtype)
        return name

    def pick_maybe_transposed(self):
        name, shape, dtype = self.pick()
        if self.reverse or self.rng.random() < 0.7:
            return name, shape, dtype
        return f"{name}^T", shape[::-1], dtype

    def rename(self):
        name, shape, dtype = self.pick_maybe_transposed()
        self.say([name], [self.bind(shape, dtype)])

    def concat(self):
        name, shape, dtype = self.pick_maybe_transposed()
        axis = self.rng.randrange(self.rank)
        fitting = [(name, shape)] + [
            (other, known.shape)
            for other, known in sorted(self.names.items())
            if known.dtype == dtype and _resized(known.shape, axis, shape[axis]) == shape
        ]
        parts = [(name, shape), *self.rng.choices(fitting, k=self.rng.randint(1, 2))]
        joined = _resized(shape, axis, sum(each[axis] for _, each in parts))
        if math.prod(joined) <= 1000:
            self.say([part for part, _ in parts], [self.bind(joined, dtype)], f"axis={axis}")

    def split(self):
        name, shape, dtype = self.pick_maybe_transposed()
        axis = self.rng.randrange(self.rank)
        if counts := [count for count in (2, 3, 4) if shape[axis] % count == 0]:
            count, stem = self.rng.choice(counts), self.rng.choice("pr")
            part = Known(_resized(shape, axis, shape[axis] // count), dtype)
            self.names |= {f"{stem}_{n}": part for n in range(count)}
            self.say([name], [f"{stem}[0:{count}]"], f"axis={axis}")

    def permute(self):
        name, shape, dtype = self.pick_maybe_transposed()
        order = self.rng.sample(range(self.rank), self.rank)
        written = [order.index(axis) for axis in range(self.rank)] if self.reverse else order
        spelling = str(written).replace(" ", self.rng.choice([" ", ""]))
        self.say([name], [self.bind([shape[axis] for axis in order], dtype)], f"permute='{spelling}'")

    def cast(self):
        if not self.with_moments:
            name, shape, old = self.pick_maybe_transposed()
            new = self.rng.choice(DTYPES)
            attribute = f"src_dtype='{new}', dst_dtype='{old}'" if self.reverse else f"dtype='{new}'"
            self.say([name], [self.bind(shape, new)], attribute)

    def layers(self):
        shape, ids = self.shape(), self.rng.sample(range(1, 13), 2)
        shift = not self.reverse and self.rng.random() < 0.5
        for n in ids:
            self.source(f"l.{n}.w", shape)
            self.names[f"h.{n - shift}.w"] = Known(shape, "float32")
        placeholder = "$LAYER_ID_OFFSET" if shift else "$LAYER_ID"
        self.say([f"l.{placeholder}.w"], [f"h.{placeholder}.w"])

    def experts(self):
        if not self.reverse:
            shape, axis = self.shape(), self.rng.randrange(self.rank)
            for n in self.rng.sample(range(13), 3):
                self.source(f"e.{n}.w", shape)
            self.say(
                ["e.*.w"], [self.bind(_resized(shape, axis, 3 * shape[axis]), "float32")], f"axis={axis}"
            )

    def fused(self):
        rng = self.rng
        macro = rng.choice(["fused_qkv", "fused_qkv_old", "fused_ffn"])
        forms = (
            ["fuse", "unfuse"]
            if macro == "fused_qkv"
            else ["repack", *["fuse", "unfuse"] * (not self.reverse)]
        )
        form, axis, groups = rng.choice(forms), rng.randrange(self.rank), rng.choice([1, 2, 4, 6])
        heads = groups * rng.randint(1, 3)
        widths = [6 * rng.randint(1, 2)] * 2 if macro == "fused_ffn" else [heads, groups, groups]
        degrees = [n for n in (1, 2, 3, 4) if widths[-1] % n == 0]
        shape = self.shape(axis, sum(widths))
        parts = {f"part.{'qkv'[n]}": _resized(shape, axis, width) for n, width in enumerate(widths)}
        left, right = (
            (parts if form == "fuse" else {"old": shape}),
            (parts if form == "unfuse" else {"new": shape}),
        )
        for name, each in left.items():
            self.source(name, each)
        for side, name in (("source", "old"), ("target", "new")):
            if name in left | right:
                self.mesh[side]["fp"] = rng.choice(degrees)
                self.cuts[side].append((name, "fp", axis))
        if form == "unfuse":
            self.names |= {name: Known(each, "float32") for name, each in parts.items()}
        else:
            self.finished.append("new")
        sizes = [] if macro == "fused_ffn" else [f"num_heads={heads}", f"num_key_value_groups={groups}"]
        self.say(left, right, macro, *sizes, f"axis={axis}")


def _resized(shape, axis, size):
    return [size if n == axis else each for n, each in enumerate(shape)]
