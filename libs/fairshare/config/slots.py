"""Reads a list of slots as it is typed on a command line: `sm=2,lg=1`."""

import re

from fairshare.errors import InvalidError

MAX_SLOTS = 100_000

_ITEM = re.compile(r"([A-Za-z0-9][A-Za-z0-9._@-]{0,127})=([0-9]{1,18})")


def parse_slots(text: str) -> dict[str, int]:
    """The number of slots of each size, in the order given. A size with none is left out."""
    slots: dict[str, int] = {}
    tight = "=".join(part.strip() for part in text.split("="))
    for item in re.findall(r"[^,;\s]+", tight):
        match = _ITEM.fullmatch(item)
        if match is None:
            raise InvalidError(f"slots: {item[:64]!r} is not SIZE=COUNT, as in sm=2,lg=1")
        if match[1] in slots:
            raise InvalidError(f"slots: the size {match[1]!r} is named twice")
        slots[match[1]] = int(match[2])
    if not 1 <= sum(slots.values()) <= MAX_SLOTS:
        raise InvalidError(f"slots: give between 1 and {MAX_SLOTS:,} slots, as in sm=2,lg=1")
    return {size: count for size, count in slots.items() if count}
