"""How Postgres plans a round's statements."""

from typing import Self

from fairshare.store.database import Connection

INDEXES_ONLY = "".join(
    f"SET LOCAL enable_{step} = off;"
    for step in ("seqscan", "bitmapscan", "hashjoin", "mergejoin", "material")
)
"""A round finds every row through an index, even in a table that looked empty when planned."""

_REPLAN_AFTER_SECONDS = 2.0


class Replanner:
    """Planning a round's statement costs more than running it, so the connection keeps generic plans.

    A plan made while a table was tiny can scan it. Counting the time spent in rounds, not time passed,
    drops such a plan as soon as it hurts and leaves an idle dispatcher's plans warm.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._spent_seconds = 0.0

    @classmethod
    async def start(cls, connection: Connection) -> Self:
        await connection.execute(
            INDEXES_ONLY.replace("LOCAL ", "") + "SET plan_cache_mode = force_generic_plan"
        )
        return cls(connection)

    async def spent(self, seconds: float) -> None:
        self._spent_seconds += seconds
        if self._spent_seconds > _REPLAN_AFTER_SECONDS:
            self._spent_seconds = 0
            await self._connection.execute("DISCARD PLANS")
