import random
from collections import Counter

import pytest

from fairshare.simulator.entitlement import Entitlement


def water_fill(slots, demands, weights):
    wanting = sorted((tenant for tenant in demands if demands[tenant]), key=lambda t: demands[t] / weights[t])
    shares = {}
    for index, tenant in enumerate(wanting):
        shares[tenant] = min(
            demands[tenant], slots * weights[tenant] / sum(weights[t] for t in wanting[index:])
        )
        slots -= shares[tenant]
    return shares


@pytest.mark.parametrize("seed", range(10))
def test_it_agrees_with_sharing_out_afresh_at_every_instant(seed):
    chance = random.Random(seed)
    weights = [chance.choice([1, 2, 8, 8]) for _ in range(7)]
    entitlement, demands, expected, slots, now_ms = Entitlement(weights), {}, Counter(), 0, 0
    for _ in range(300):
        tenant, new_slots = chance.randrange(7), chance.randrange(12)
        demands[tenant] = chance.choice([0, 1, 1, 2, 9])
        entitlement.update(now_ms, tenant, demands[tenant], new_slots - slots)
        slots, elapsed_ms = new_slots, chance.choice([0, 1, 50])
        expected.update({t: share * elapsed_ms for t, share in water_fill(slots, demands, weights).items()})
        now_ms += elapsed_ms
    assert dict(entitlement.close(now_ms)) == pytest.approx(dict(expected))
