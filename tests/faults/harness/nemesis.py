"""Chooses faults from a seed and inflicts them, several at a time.

The seed fixes the faults, their order and their lengths. What they meet depends on timing.
"""

import asyncio
import contextlib
import random
import signal
import time
from collections import Counter, defaultdict
from dataclasses import dataclass

from fairshare.errors import SetupError
from tests.faults.harness import moments
from tests.faults.harness.suppliers import OUTAGES
from tests.support.waiting import eventually

_NETWORK = ("cut", "delay", "partition", "drop")
_AGENT_FAULTS = ("kill", "restart", "freeze", "freeze", *_NETWORK, *_NETWORK)
_SERVER_FAULTS = ("kill", "kill", "restart", "freeze", "freeze", "freeze", "cut", *_NETWORK)
_IN_ROUNDS = (None, moments.in_a_transaction, moments.in_a_statement, moments.after_a_commit)

# Each kind of target's weight, faults, and the moments at which they can strike.
_TARGETS = {
    "api": (15, _SERVER_FAULTS, (None, moments.in_a_transaction, moments.after_a_submit)),
    "dispatcher": (12, _SERVER_FAULTS, _IN_ROUNDS),
    "reaper": (10, _SERVER_FAULTS, _IN_ROUNDS),
    "light": (33, _AGENT_FAULTS, (None,)),
    "process": (23, _AGENT_FAULTS, (None,)),
    "docker": (1, _AGENT_FAULTS, (None,)),
    "broken": (3, ("kill", "restart", "cut"), (None,)),
    "balancer": (5, _NETWORK, (None,)),
    "postgres": (2, ("kill", "restart", "freeze", "fail over", "fail over"), (None,)),
}
_SUPPLIERS = ("registry", "endpoint")
_AIM_SECONDS = 1.5
_AIM_AT_A_CONTAINER_SECONDS = 20


@dataclass(frozen=True)
class Fault:
    target: str
    number: int
    """Which of that kind."""
    action: str
    seconds: float = 0
    moment: object = None


def plan(seed, cluster, *, containers):
    """Faults without end, of the agents that run containers or of all else. One in six outlasts a lease."""
    rng, lease_seconds = random.Random(seed), cluster.shape.timers["lease_timeout_seconds"]
    counts = {kind: len(cluster.of(kind)) for kind in _TARGETS} | {"balancer": 1, "postgres": 1}
    kinds = [kind for kind in _TARGETS if counts[kind] and (kind == "docker") == containers]
    while True:
        [kind] = rng.choices(kinds, [_TARGETS[kind][0] for kind in kinds])
        _, actions, times = _TARGETS[kind]
        seconds = lease_seconds + rng.uniform(-0.5, 1.5) if rng.random() < 1 / 6 else rng.uniform(0.05, 1.2)
        yield Fault(kind, rng.randrange(counts[kind]), rng.choice(actions), seconds, rng.choice(times))


def plan_outages(seed):
    """Outages of the registry and of `prepare_url` without end, each followed by a lull."""
    rng = random.Random(seed)
    while True:
        yield Fault(rng.choice(_SUPPLIERS), 0, rng.choice(OUTAGES), rng.uniform(0.2, 8))
        yield Fault("lull", 0, "", rng.uniform(2, 12))


class Nemesis:
    def __init__(self, cluster):
        self._cluster = cluster
        self._busy = defaultdict(asyncio.Lock)
        self._journal = cluster.system.directory / "logs" / "faults.log"
        self.done = Counter()
        """By target, action and the moment that was really hit."""
        self.on_containers = 0
        """Faults of a container's own agent or links, or of Postgres, while the container ran."""

    def postgres_lock(self):
        """Held while Postgres is being harmed."""
        return self._busy["postgres", 0, False]

    async def rage(self, lanes, until, ahead=lambda: False):
        """Each lane is an iterator of faults, which it inflicts one after another. Lanes can share one.

        They rest while the faults are `ahead` of the load.
        """

        async def lane(faults):
            while not until() and (fault := next(faults, None)):
                await self.inflict(fault)
                await eventually(lambda: until() or not ahead(), 300)

        async with asyncio.TaskGroup() as tasks:
            for faults in lanes:
                tasks.create_task(lane(faults))

    async def inflict(self, fault):
        """Returns once the fault is over, though its target may not have recovered yet."""
        # A process and its links can be harmed at once, but a link has room for one trap.
        on_links = fault.action in _NETWORK and not fault.moment
        async with self._busy[fault.target, fault.number, on_links]:
            if fault.target == "postgres":
                self._note(fault, self._cluster.of("docker"))
                await self._harm_postgres(fault)
            elif fault.target == "lull":
                await asyncio.sleep(fault.seconds)
            elif fault.target in _SUPPLIERS:
                self._note(fault, [])
                async with getattr(self._cluster.suppliers, f"{fault.target}_outage")(fault.action):
                    await asyncio.sleep(fault.seconds)
            elif fault.target == "balancer":
                self._note(fault, [])
                with contextlib.ExitStack() as undo:
                    _harm_links([self._cluster.balancer], fault, undo)
                    await asyncio.sleep(fault.seconds)
            else:
                await self._harm_node(self._cluster.of(fault.target)[fault.number], fault)

    async def _harm_node(self, node, fault):
        with contextlib.ExitStack() as undo:

            def strike(connection=None):
                self._note(fault, [node], fault.moment if connection else None)
                if fault.action in _NETWORK:
                    _harm_links(node.links, fault, undo)
                elif fault.action == "freeze":
                    node.service.send_signal(signal.SIGSTOP)
                    undo.callback(node.service.send_signal, signal.SIGCONT)
                else:
                    node.service.send_signal(signal.SIGKILL if fault.action == "kill" else signal.SIGTERM)

            await _aim(node, fault, strike)
            await asyncio.sleep(0 if fault.action in ("cut", "restart") else fault.seconds)
        if fault.action in ("kill", "restart"):
            assert await asyncio.to_thread(node.service.wait, 60) is not None, f"{node.service.name} hangs"
            await revive(node)

    async def _harm_postgres(self, fault):
        postgres = self._cluster.postgres
        if fault.action == "fail over":
            await postgres.fail_over()
            await postgres.add_standby()
        elif fault.action == "freeze":
            postgres.primary.send_signal(signal.SIGSTOP)
            await asyncio.sleep(fault.seconds)
            postgres.primary.send_signal(signal.SIGCONT)
        else:
            await asyncio.to_thread(
                postgres.primary.kill if fault.action == "kill" else postgres.primary.stop
            )
            await asyncio.sleep(fault.seconds)
            await asyncio.to_thread(postgres.primary.start)

    def _note(self, fault, nodes, moment=None):
        self.on_containers += any(node.kind == "docker" and node.is_running_a_job() for node in nodes)
        when = moment.__name__ if moment else ""
        self.done[fault.target, fault.action, when] += 1
        with self._journal.open("a") as journal:
            print(f"{time.time():.3f}", fault.target, fault.number, fault.action, when, file=journal, end=" ")
            print(f"{fault.seconds:.2f} s", file=journal)


async def _aim(node, fault, strike):
    """Strike at the fault's moment, or while an agent runs a job, or else after a short wait."""
    with contextlib.suppress(TimeoutError, AssertionError):
        if node.record:
            seconds = _AIM_AT_A_CONTAINER_SECONDS if node.kind == "docker" else _AIM_SECONDS
            await eventually(node.is_running_a_job, seconds)
        elif fault.moment:
            if fault.moment is moments.in_a_statement:
                # Only a new connection has statements to prepare.
                node.links[0].cut()
            return await node.links[0].trap(fault.moment, strike, _AIM_SECONDS)
    return strike()


def _harm_links(links, fault, undo):
    for link in links:
        if fault.action == "cut":
            link.cut()
        elif fault.action == "delay":
            undo.enter_context(link.delayed(min(fault.seconds / 2, 0.6)))
        else:
            undo.enter_context(link.partitioned(forget=fault.action == "drop"))


async def revive(node):
    """Start it until it is up, as a supervisor would: no server starts while Postgres is away."""
    service = node.service
    for _ in range(30):
        logged_bytes = service.log.stat().st_size

        def is_up(since=logged_bytes):
            with service.log.open("rb") as log:
                log.seek(since)
                output = log.read()
            return any(f'"event": "{event}'.encode() in output for event in _FIRST_WORDS)

        service.spawn()
        with contextlib.suppress(SetupError):
            return await asyncio.to_thread(service.wait_until, is_up)
    raise AssertionError(f"{service.name} does not start: {service.output()[-500:]}")


_FIRST_WORDS = ("listening", "started", "connected", "not connected")
