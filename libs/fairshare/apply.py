"""Stores the settings of a TOML file in the database, leaving alone whatever the file does not name."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from fairshare.config.file import KEY_DEPTH, Config
from fairshare.config.policy import PolicySettings
from fairshare.config.rules import rules
from fairshare.core.fleet import check_fleet
from fairshare.store import policy as store
from fairshare.store.database import Database


@dataclass(frozen=True)
class Difference:
    key: str
    old: Any
    new: Any

    def __str__(self) -> str:
        if self.old is None:
            return f"+ {self.key} = {json.dumps(self.new)}"
        return f"~ {self.key} = {json.dumps(self.new)} (was {json.dumps(self.old)})"


async def apply(
    url: str, changes: dict[str, Any], *, dry_run: bool = False, slots: Mapping[str, int] | None = None
) -> list[Difference]:
    """Store all of `changes` or none, and return how they differ from what was stored.

    The sizes' options must make sense with `slots`, a count by size: by default, those connected now.
    """
    tenants = changes.get("tenants")
    # A name that Postgres cannot hold is not stored there, and validation refuses it below.
    names = [name for name in tenants if name.isprintable()] if isinstance(tenants, dict) else []
    async with Database.open(url) as database, database.transaction() as connection:
        await store.allow_slow_transaction(connection)
        await store.lock_policy(connection)
        catalog = await store.load_catalog(connection)
        plans = await store.load_plans(connection, names)
        old = Config(**dict(catalog.policy), job_types=catalog.job_types, tenants=plans)
        new = old.updated(changes)
        if slots is None:
            connected = await store.count_connected_slots(connection)
            slots = {size: connected.get(size, 0) for size in _changed(old.sizes, new.sizes)}
        check_fleet(rules(new, new.job_types), slots)
        if not dry_run:
            if any(getattr(old, part) != getattr(new, part) for part in PolicySettings.model_fields):
                await store.save_policy(connection, new)
            if job_types := _changed(old.job_types, new.job_types):
                await store.save_job_types(connection, job_types)
            if changed_plans := _changed(old.tenants, new.tenants):
                await store.save_plans(connection, changed_plans)
    return list(_differences((), old.model_dump(mode="json"), new.model_dump(mode="json"), changes))


def _changed(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in new.items() if old.get(name) != value}


def _differences(key: tuple[str, ...], old: Any, new: Any, named: Any) -> Iterator[Difference]:
    """Only the keys that the file names, so that a new job type does not list all its defaults."""
    if isinstance(named, dict) and isinstance(new, dict) and len(key) < KEY_DEPTH:
        for name in named:
            yield from _differences((*key, name), (old or {}).get(name), new.get(name), named[name])
    elif old != new:
        yield Difference(".".join(key), old, new)
