from itertools import product
from pathlib import Path

import pytest

from fairshare.core.lifecycle import FAILURES, FINAL_STATES, Event, Outcome, State, Stop, advance, stop_after

CIRCUMSTANCES = [{"may_retry": retry, "may_grow": grow} for retry, grow in product([True, False], repeat=2)]
ENDS = [Event.FAIL, Event.LOSE, Event.OUTGROW]


@pytest.mark.parametrize("state", sorted(FINAL_STATES))
def test_no_event_changes_a_final_state(state):
    for event, stop, circumstances in product(Event, [None, *Stop], CIRCUMSTANCES):
        assert advance(state, event, stop=stop, **circumstances) is None


def test_a_stop_that_requeues_is_never_a_failure():
    for event, stop in product(ENDS, [Stop.PREEMPTED, Stop.OVERRUN, Stop.DRAIN]):
        state, outcome = advance(State.RUNNING, event, stop=stop, may_retry=False)
        assert state is State.QUEUED
        assert outcome not in FAILURES


def test_completion_wins_over_every_stop():
    for stop in Stop:
        assert advance(State.RUNNING, Event.COMPLETE, stop=stop) == (State.COMPLETED, Outcome.COMPLETED)


def test_only_a_user_or_a_timeout_replaces_a_reason_and_only_one_that_requeues():
    final = {Stop.USER, Stop.TIMEOUT}
    for first, second in product(Stop, repeat=2):
        assert stop_after(first, second) is (second if second in final and first not in final else first)


def test_the_diagram_in_the_docs_is_that_of_the_tables():
    arrows = {}
    for state, event, circumstances in product(State, Event, CIRCUMSTANCES):
        if step := advance(state, event, **circumstances):
            arrows.setdefault((state, step[0]), {})[event] = None
    for stop, circumstances in product(Stop, CIRCUMSTANCES):
        target, _ = advance(State.RUNNING, Event.LOSE, stop=stop, **circumstances)
        arrows.setdefault((State.RUNNING, target), {})[f"stop for {stop}"] = None
    diagram = "".join(
        f"    {source} --> {target}: {', '.join(labels)}\n" for (source, target), labels in arrows.items()
    )
    page = Path(__file__).parents[2] / "docs" / "architecture.md"
    assert f"stateDiagram-v2\n{diagram}```" in page.read_text(), diagram
