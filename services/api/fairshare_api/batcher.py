"""Turns concurrent calls into few round trips to Postgres."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

from fairshare.errors import UnavailableError

Item = TypeVar("Item")
Result = TypeVar("Result")


class Batcher(Generic[Item, Result]):
    """Runs `work` on up to `groups` groups of items at a time.

    No timer gathers a group: a lone call starts at once, and the calls that arrive meanwhile form
    the next group. So an item's work always starts after its call did.
    """

    def __init__(
        self,
        work: Callable[[list[Item]], Awaitable[Sequence[Result]]],
        weigh: Callable[[Item], int] = lambda _: 1,
        max_weight: int = 1_000,
        groups: int = 1,
    ) -> None:
        self._work = work
        self._weigh = weigh
        self._max_weight = max_weight
        self._waiting: deque[tuple[Item, asyncio.Future[Result]]] = deque()
        self._groups = groups
        self._workers: set[asyncio.Task[None] | None] = set()

    def __call__(self, item: Item) -> asyncio.Future[Result]:
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, future))
        if len(self._workers) < self._groups:
            self._workers.add(asyncio.create_task(self._drain()))
        return future

    async def _drain(self) -> None:
        try:
            while self._waiting:
                await self._run(self._next_group())
        finally:
            # Not in a done callback, which would run after a call had counted on this worker.
            self._workers.discard(asyncio.current_task())

    def _next_group(self) -> list[tuple[Item, asyncio.Future[Result]]]:
        group, weight = [], 0
        while self._waiting and weight < self._max_weight:
            group.append(self._waiting.popleft())
            weight += self._weigh(group[-1][0])
        return group

    async def _run(self, group: list[tuple[Item, asyncio.Future[Result]]]) -> None:
        try:
            results = await self._work([item for item, _ in group])
        except UnavailableError as error:
            # Those in line would otherwise each sit out a timeout of their own.
            group.extend(self._waiting)
            self._waiting.clear()
            for _, future in group:
                if not future.done():
                    future.set_exception(UnavailableError(str(error)))
        except Exception as error:
            if len(group) > 1:
                # One item's fault must not fail its neighbours.
                for alone in group:
                    await self._run([alone])
            elif not group[0][1].done():
                group[0][1].set_exception(error)
        else:
            for (_, future), result in zip(group, results, strict=True):
                if not future.done():
                    future.set_result(result)
