"""Options that take a varying number of words, which the parser cannot express."""

from collections.abc import Sequence

_RANGES = ("--range", "--color-range")


def join_ranges(words: Sequence[str]) -> list[str]:
    """`--range 0 1` becomes `--range=0,1`, while `--range unbounded` and `--range 0,1` stay."""
    joined, rest = [], list(reversed(words))
    while rest:
        word = rest.pop()
        if word in _RANGES and len(rest) >= 2 and "," not in rest[-1] and rest[-1] != "unbounded":
            word = f"{word}={rest.pop()},{rest.pop()}"
        joined.append(word)
    return joined
