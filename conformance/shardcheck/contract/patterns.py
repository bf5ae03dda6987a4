"""Matching many fnmatch patterns against many tensor names."""

import re
from collections import defaultdict
from collections.abc import Iterable
from fnmatch import fnmatchcase

_WILD = "\0"


class Names:
    """Indexed by the words between their dots, so that a pattern is tried only on names that may fit."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = list(names)
        self._with_word: dict[str, list[str]] = defaultdict(list)
        for name in self._names:
            for word in set(name.split(".")):
                self._with_word[word].append(name)

    def matching(self, pattern: str) -> set[str]:
        return {name for name in self._candidates(pattern) if fnmatchcase(name, pattern)}

    def _candidates(self, pattern: str) -> Iterable[str]:
        words = re.sub(r"[*?]|\[.*", _WILD, pattern, flags=re.DOTALL).split(".")
        whole = (self._with_word.get(word, []) for word in words if _WILD not in word)
        fewest = min(whole, key=len, default=self._names)
        part = max(
            (part for word in words if _WILD in word for part in word.split(_WILD)), key=len, default=""
        )
        # Searching a word costs about a tenth of matching a name.
        if not part or 10 * len(fewest) < len(self._with_word):
            return fewest
        return (name for word, names in self._with_word.items() if part in word for name in names)


def is_literal(pattern: str) -> bool:
    """It names one tensor, though it may do so through brackets."""
    return not re.search(r"[*?]|\[(?!.\])", re.sub(r"\[[*?]\]", "", pattern))
