"""Tells the scheduler which job types each slot and each tenant may not be given.

An agent is barred from a type that needs a feature which it lacks. Agents and tenants are both barred
from a type while they rest; see `core.rests`.
"""

from functools import cache

from fairshare.core.model import Bars
from fairshare.store.rounds.round import Round


async def refresh_bars(round_: Round) -> None:
    """Call it before picking. It costs nothing while the fleet and the rests stay as they are."""
    known = round_.cache
    fleet, rests = await known.load_fleet(round_.connection), known.rests
    if rests:
        rests.take_turns(round_.now_ms)
    if (last := known.barred_for) and last[0] is fleet and last[1] is rests and last[2] == rests.version:
        return
    connected = {agent.name for agent in fleet.values()}
    rests.release_agents(lambda name: name not in connected)
    rests.follow_edits(round_.definition_of, round_.now_ms)

    unsupported, by_slot = cache(round_.scheduler.rules.unsupported), {}
    resting = rests.barred_by_agent()
    for agent in fleet.values():
        if barred := unsupported(agent.features).union(resting.get(agent.name, ())):
            by_slot.update({slot_id: barred for slot_id, _ in agent.slots})
    round_.scheduler.set_bars(Bars(by_slot, *rests.barred_by_tenant()))
    known.barred_for = fleet, rests, rests.version
