"""The connected slots: where each stands in its group, and which of them are express."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from fairshare.core.fixed import ONE
from fairshare.core.model import Slot
from fairshare.core.rules import Rules
from fairshare.errors import InvalidError


def arrange(rules: Rules, agents: Iterable[Sequence[tuple[int, str]]]) -> dict[int, Slot]:
    """Each agent's slots span the whole range of positions, in whatever order the agents are given."""
    places: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for agent in agents:
        own = defaultdict(list)
        for slot, size in sorted(agent):
            own[size].append(slot)
        for size, ids in own.items():
            places[size] += [((2 * index + 1) * ONE // len(ids), slot) for index, slot in enumerate(ids)]

    slots = {}
    for size, group in places.items():
        express = rules.sizes[size].express_slots if size in rules.sizes else 0
        # However far the fleet shrinks, long jobs keep a slot.
        ordinary = max(len(group) - express, 1)
        for index, (_, slot) in enumerate(sorted(group)):
            slots[slot] = Slot(slot, size, min(index * ONE // ordinary, ONE - 1), index >= ordinary)
    return slots


def check_fleet(rules: Rules, counts: Mapping[str, int]) -> None:
    """Refuse options that make no sense with this many slots of each size."""
    for name, count in counts.items():
        size = rules.sizes.get(name)
        if size is None:
            raise InvalidError(f"unknown size {name!r}; known: {', '.join(rules.sizes)}")
        if 0 < count <= size.express_slots:
            raise InvalidError(
                f"sizes.{name}.express_slots is {size.express_slots} and there are {count} {name} slots, "
                "so every slot would be an express slot and long jobs could never run"
            )
        if 0 < count <= size.headroom:
            raise InvalidError(
                f"sizes.{name}.headroom is {size.headroom} and there are {count} {name} slots, "
                "so every slot would be held back and no tenant could run two jobs"
            )
