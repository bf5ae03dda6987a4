"""Small sizes for a config's large ones. Sizes that are equal, or products of others, stay so."""

import math
from collections.abc import Iterator, Mapping
from itertools import count, product
from typing import Any

from shardcheck.models.configs import Config
from shardcheck.models.from_transformers.keys import Key, entries, role, sections, sizes_in

# Widths are multiples of it, so that they divide among ranks.
_STEP = 8
# The longest run of elements that a quantiser's usual schemes give one scale.
_GROUP = 128
_VOCABULARY = 100
# Expert 10 sorts before expert 2.
_EXPERTS = 12
_TOKENS = {"bos_token_id": 1, "eos_token_id": 2}
# Past the tokenizer's own.
_FIRST_SPARE_TOKEN = 48


class Narrower:
    """`changes` has the new value of each key that changes."""

    def __init__(self, config: Config, key_heads: int, quantised: bool = False, head_step: int = 0) -> None:
        self._head_step = head_step
        self._key_heads = key_heads
        self._group = _GROUP if quantised else 0
        self.changes: dict[Key, Any] = {}
        # Lengths that some axis may have already.
        self._taken: set[int] = set()
        self._widths: dict[int, int] = {}
        self._vocabularies: dict[int, int] = {}
        for section in sections(config):
            self._narrow(section)
        self._renumber_tokens(config)

    def table(self, size: int) -> int:
        """A new length for a table, as of positions. A square grid of them stays square."""
        if math.isqrt(size) ** 2 == size:
            return self._take(next(side**2 for side in count(8) if side**2 not in self._taken))
        return self._fresh(64)

    def _fresh(self, near: float, step: int = _STEP) -> int:
        """A size that no axis has yet, even when two are fused."""
        sizes = count(max(1, round(near / step)) * step, step)
        return self._take(next(size for size in sizes if not {size, 2 * size} & self._taken))

    def _take(self, size: int) -> int:
        self._taken |= {size, 2 * size}
        return size

    def _narrow(self, section: Mapping[Key, Any]) -> None:
        def of(*roles: str) -> dict[Key, int]:
            return {k: sizes_in(v)[0] for k, v in section.items() if role(k) in roles and sizes_in(v)}

        def every(*roles: str) -> list[int]:
            return [*dict.fromkeys(size for key in of(*roles) for size in sizes_in(section[key]))]

        def put(new: Mapping[int, int], *roles: str) -> None:
            for key in of(*roles):
                old = section[key]
                value = (
                    [new.get(n, n) if sizes_in(n) else n for n in old] if isinstance(old, list) else new[old]
                )
                self.changes[key] = value

        experts = _experts(every("experts"), 4 if self._group else _EXPERTS)
        self._taken |= {*experts.values()}
        put(experts, "experts")
        put({n: min(n, 2) for n in every("chosen")}, "chosen")
        self._group_experts(section, of("expert_groups"))

        # Mamba's many heads stand in no ratio to those of attention.
        apart = {n for key, n in of("heads").items() if "mamba" in key[-1]}
        apart -= {n for key, n in of("heads", "kv_heads").items() if "mamba" not in key[-1]}
        heads = _heads([n for n in every("heads", "kv_heads") if n not in apart], self._key_heads)
        heads |= {n: min(n, _STEP) for n in apart}
        for key, groups in section.items():
            # Mamba's groups divide its heads.
            if key[-1].endswith(("n_groups", "ngroups", "o_groups")) and sizes_in(groups):
                self.changes[key] = math.gcd(groups, 2, *heads.values())
        put(heads, "heads", "kv_heads")
        hidden = next(iter(every("hidden")), 0)
        pairs = _pairs(of("heads"), of("head_size"))
        sizes = self._attention(section, hidden, heads, every("heads"), every("head_size"), pairs)
        put(sizes, "head_size")
        self._follow(section, sizes, hidden, heads)
        self._fit_rotary(section, sizes, hidden, heads, every("heads"))
        for many, size in product(heads, sizes):
            self._take(heads[many] * sizes[size])
        for many, size in pairs:
            self._widths.setdefault(many * size, heads[many] * sizes[size])
        put({n: self._width(n, hidden) for n in every("hidden", "width")}, "hidden", "width")
        put({n: self._vocabulary(n) for n in every("vocabulary")}, "vocabulary")

    def _follow(
        self, section: Mapping[Key, Any], sizes: Mapping[int, int], hidden: int, heads: Mapping[int, int]
    ) -> None:
        """A scale that is given as the size of a head, or as its share of the hidden size, stays that."""
        shares = {hidden / many: self._widths[hidden] // few for many, few in heads.items() if hidden}
        for key, value in section.items():
            if key[-1] == "query_pre_attn_scalar" and (new := sizes.get(value) or shares.get(value)):
                self.changes[key] = new

    def _group_experts(self, section: Mapping[Key, Any], groups: Mapping[Key, int]) -> None:
        for key, number in groups.items():
            self.changes[key] = min(number, 2)
            if sizes_in(section.get(chosen := (*key[:-1], "topk_group"))):
                self.changes[chosen] = min(number, 2) if section[chosen] == number else 1

    def _attention(
        self,
        section: Mapping[Key, Any],
        hidden: int,
        heads: Mapping[int, int],
        queries: list[int],
        old: list[int],
        pairs: list[tuple[int, int]],
    ) -> dict[int, int]:
        """Sets the hidden size, and gives the new head sizes."""
        partly_rotary = any("rotary" in key[-1] and value not in (None, 1) for key, value in section.items())
        unit = 4 if max(heads.values(), default=0) >= 16 and not partly_rotary and len(old) < 2 else _STEP
        if self._group:
            unit = max(_STEP, self._group // math.gcd(self._group, *(heads[many] for many in queries)))
        unit = math.lcm(unit, self._head_step or 1)
        # Heads that fill the hidden size, or twice it, go on doing so.
        filling = [(many, size) for many, size in pairs if hidden and many * size in (hidden, 2 * hidden)]
        # A head that is two parts follows those instead.
        filling = [(many, size) for many, size in filling if not any(size - a in {*old} - {a} for a in old)]
        dividing = [heads[many] for many in queries if hidden % many == 0]
        # Heads with no size of their own get it from the hidden size.
        implied = [heads[many] for many in queries if many not in dict(pairs)]
        step = math.lcm(*(heads[many] for many, _ in filling), *implied[:1]) * unit
        if hidden and (self._widths.get(hidden, 1) % step):
            if self._group:
                self._widths[hidden] = math.lcm(step, 2 * self._group)
            elif step > unit:
                self._widths[hidden] = self._fresh(max(step, 24), step)
            else:
                # transformers often wants the heads to divide it all the same.
                self._taken |= {heads[many] * unit * n for many in heads for n in (1, 2, 3)}
                self._widths[hidden] = self._fresh(40, math.lcm(_STEP, *dividing[:1]))
        new = {size: many * size // hidden * self._widths[hidden] // heads[many] for many, size in filling}
        for size in sorted(old):
            parts = next(((a, b) for a in new for b in new if a + b == size), None)
            if size not in new:
                every = count(unit, unit if self._group or self._head_step else 2)
                spare = (n for n in every if n not in new.values() and (self._group or n not in self._taken))
                fitting = (n for n in spare if not partly_rotary or n % _STEP == 0)
                new[size] = new[parts[0]] + new[parts[1]] if parts else min(size, next(fitting))
        self._taken |= {*new.values()}
        return new

    def _fit_rotary(
        self,
        section: Mapping[Key, Any],
        sizes: Mapping[int, int],
        hidden: int,
        heads: Mapping[int, int],
        queries: list[int],
    ) -> None:
        """Lists that have an entry, or a share, for each rotated pair of a head."""
        turned = [size for key, size in section.items() if key[-1] == "qk_rope_head_dim" and size in sizes]
        known = [(size, sizes[size]) for size in (*turned, *sizes)] or [
            (hidden // n, self._widths[hidden] // heads[n]) for n in queries if hidden
        ]
        for (key, value), (old, new) in product(section.items(), known[:1]):
            if key[-1] in ("short_factor", "long_factor") and isinstance(value, list):
                self.changes[key] = value[: len(value) * new // old]
            elif key[-1] == "mrope_section" and sizes_in(value):
                total = sum(value) * new // old
                self.changes[key] = [len(range(n, total, len(value))) for n in range(len(value))]
            elif key[-1] == "rotary_dim" and sizes_in(value):
                self.changes[key] = max(2, value * new // old // 2 * 2)

    def _width(self, size: int, hidden: int) -> int:
        if size <= 16:
            return size
        if size not in self._widths:
            scale = self._widths[hidden] / hidden if hidden in self._widths else 1 / 64
            is_multiple = hidden in self._widths and size % hidden == 0 and size <= 8 * hidden
            if is_multiple:
                small = self._take(round(size * scale))
            elif self._group:
                small = math.ceil(min(size * scale, 512) / self._group) * self._group
            else:
                small = self._fresh(min(size * scale, 512))
            self._widths[size] = small
        return self._widths[size]

    def _vocabulary(self, size: int) -> int:
        if size not in self._vocabularies:
            # An odd one stays odd, as that is what makes a converter pad.
            # One that was padded to a multiple of 8 or 16 stays so, as some tools take that for granted.
            step = math.gcd(size, 16) if size % 8 == 0 else 4
            small = size if size <= _VOCABULARY else self._fresh(_VOCABULARY, step) + size % 2
            self._vocabularies[size] = small
        return self._vocabularies[size]

    def _renumber_tokens(self, config: Config) -> None:
        spare: dict[int, int] = {}

        def renumbered(name: str, token: Any) -> Any:
            if type(token) is not int or token < _FIRST_SPARE_TOKEN:
                return token
            return spare.setdefault(token, _TOKENS.get(name, _FIRST_SPARE_TOKEN + len(spare) % 48))

        for key, value in entries(config) if self._vocabularies else ():
            if role(key) == "token":
                is_list = isinstance(value, list)
                tokens = [renumbered("" if is_list else key[-1], t) for t in (value if is_list else [value])]
                self.changes[key] = tokens if is_list else tokens[0]


def _experts(counts: list[int], most: int) -> dict[int, int]:
    return {n: min(n, most + 4 * number) for number, n in enumerate(sorted(counts))}


def _heads(counts: list[int], most: int) -> dict[int, int]:
    """All are divided by one number, so every ratio stays. The fewest become a power of two, up to `most`."""
    several = [n for n in counts if n > 1]
    common = math.gcd(*several)
    kept = min(most, 4 if common >= 4 else 2 if common > 1 else 1)
    return {n: n // common * kept if n > 1 else n for n in counts}


def _pairs(heads: Mapping[Key, int], sizes: Mapping[Key, int]) -> list[tuple[int, int]]:
    """Each head size with the count of those heads, going by the word that their keys share."""

    def family(key: Key) -> set[str]:
        return {*key[-1].split("_")} & {"mamba", "linear", "index", "indexer", "swa", "conf"}

    def matching() -> Iterator[tuple[int, int]]:
        for (one, many), (other, size) in product(heads.items(), sizes.items()):
            if family(one) == family(other):
                yield many, size

    return [*matching()]
