"""A job's life as data: which event takes which state where.

`TRANSITIONS` lists every pair that changes something. Any other pair is a stale or repeated event,
which changes nothing and is no error. Whether a report comes from the current attempt is the
store's to check; this module sees only events that passed that fence.
"""

from enum import StrEnum


class State(StrEnum):
    QUEUED = "queued"
    ASSIGNED = "assigned"
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"
    TIMED_OUT = "timed_out"


FINAL_STATES = frozenset({State.COMPLETED, State.FAILED, State.CANCELLED, State.TIMED_OUT})


class Outcome(StrEnum):
    """How an attempt ended."""

    COMPLETED = "completed"
    FAILED = "failed"
    LOST = "lost"
    UNSTARTED = "unstarted"
    CANCELLED = "cancelled"
    TIMED_OUT = "timed_out"
    PREEMPTED = "preempted"
    OVERRUN = "overrun"
    ESCALATED = "escalated"
    DRAINED = "drained"


class Stop(StrEnum):
    """Why a running attempt is asked to stop."""

    USER = "user"
    TIMEOUT = "timeout"
    CPU_CAP = "cpu_cap"
    PREEMPTED = "preempted"
    OVERRUN = "overrun"
    DRAIN = "drain"


class Event(StrEnum):
    DISPATCH = "dispatch"
    CANCEL = "cancel"
    """Of a job that has not started. A running one gets a `Stop` instead."""
    START = "start"
    RETURN = "return"
    """The assignment was declined or never acknowledged."""
    HAND_BACK = "hand_back"
    """Something that is broken kept its program from running, even if it had leave to start."""
    MISS_START = "miss_start"
    """It has not started within its `start_within_seconds`."""
    COMPLETE = "complete"
    FAIL = "fail"
    LOSE = "lose"
    OUTGROW = "outgrow"
    """It ran out of memory or passed its size's CPU cap, and may move one size up."""


TRANSITIONS: dict[tuple[State, Event], tuple[State, Outcome | None]] = {
    (State.QUEUED, Event.DISPATCH): (State.ASSIGNED, None),
    (State.QUEUED, Event.CANCEL): (State.CANCELLED, None),
    (State.QUEUED, Event.MISS_START): (State.TIMED_OUT, None),
    (State.ASSIGNED, Event.START): (State.RUNNING, None),
    (State.ASSIGNED, Event.CANCEL): (State.CANCELLED, Outcome.CANCELLED),
    (State.ASSIGNED, Event.RETURN): (State.QUEUED, Outcome.UNSTARTED),
    (State.ASSIGNED, Event.HAND_BACK): (State.QUEUED, Outcome.UNSTARTED),
    (State.ASSIGNED, Event.MISS_START): (State.TIMED_OUT, Outcome.TIMED_OUT),
    (State.ASSIGNED, Event.LOSE): (State.QUEUED, Outcome.UNSTARTED),
    (State.ASSIGNED, Event.FAIL): (State.QUEUED, Outcome.FAILED),
    (State.RUNNING, Event.COMPLETE): (State.COMPLETED, Outcome.COMPLETED),
    (State.RUNNING, Event.HAND_BACK): (State.QUEUED, Outcome.UNSTARTED),
    (State.RUNNING, Event.FAIL): (State.QUEUED, Outcome.FAILED),
    (State.RUNNING, Event.LOSE): (State.QUEUED, Outcome.LOST),
    (State.RUNNING, Event.OUTGROW): (State.QUEUED, Outcome.ESCALATED),
}
"""The next state, and the attempt's outcome if this ends one."""

STOPPED: dict[Stop, tuple[State, Outcome]] = {
    Stop.USER: (State.CANCELLED, Outcome.CANCELLED),
    Stop.TIMEOUT: (State.TIMED_OUT, Outcome.TIMED_OUT),
    Stop.CPU_CAP: (State.QUEUED, Outcome.ESCALATED),
    Stop.PREEMPTED: (State.QUEUED, Outcome.PREEMPTED),
    Stop.OVERRUN: (State.QUEUED, Outcome.OVERRUN),
    Stop.DRAIN: (State.QUEUED, Outcome.DRAINED),
}
"""Replaces the above for an attempt that was asked to stop and did not complete."""

FAILURES = frozenset({Outcome.FAILED, Outcome.LOST})
"""The outcomes that count against `max_attempts`."""


def advance(
    state: State,
    event: Event,
    *,
    stop: Stop | None = None,
    may_retry: bool = True,
    may_grow: bool = False,
) -> tuple[State, Outcome | None] | None:
    """Where `event` takes a job, or None if it changes nothing."""
    step = TRANSITIONS.get((state, event))
    if step is None or event is Event.COMPLETE:
        return step
    if stop is not None:
        step = STOPPED[stop]
    outcome = step[1]
    if outcome is Outcome.ESCALATED and not may_grow:
        return State.FAILED, Outcome.FAILED
    if outcome in FAILURES and not may_retry:
        return State.FAILED, outcome
    return step


def stop_after(pending: Stop | None, asked: Stop) -> Stop:
    """A reason that ends the job replaces one that requeues it; otherwise the first stays."""
    if pending is None or (STOPPED[pending][0] is State.QUEUED and STOPPED[asked][0] is not State.QUEUED):
        return asked
    return pending
