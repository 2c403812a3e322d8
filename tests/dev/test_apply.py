import pytest

from fairshare.apply import apply
from fairshare.errors import InvalidError
from fairshare.store.policy import load_catalog, load_plans

FIRST = {
    "scheduler": {"half_life": "1d"},
    "tiers": {"trial": {"weight": 0.5}},
    "job_types": {"echo": {"image": "busybox", "command": ["echo"], "env": {"A": "1"}}},
    "tenants": {"acme": {"tier": "trial", "max_running": 3}, "zenith": {"tier": "gold"}},
}


async def stored(database):
    async with database.connection() as connection:
        return await load_catalog(connection), await load_plans(connection, ["acme", "zenith"])


async def test_changes_only_what_is_named(database_url, database):
    await apply(database_url, FIRST)
    differences = await apply(
        database_url, {"tenants": {"acme": {"tier": "gold"}}, "job_types": {"echo": {"env": {"B": "2"}}}}
    )

    assert list(map(str, differences)) == [
        '~ tenants.acme.tier = "gold" (was "trial")',
        '+ job_types.echo.env.B = "2"',
    ]
    catalog, plans = await stored(database)
    assert catalog.policy.scheduler.half_life == 86_400
    assert catalog.job_types["echo"].env == {"A": "1", "B": "2"}
    assert (plans["acme"].tier, plans["acme"].max_running, plans["zenith"].tier) == ("gold", 3, "gold")


async def test_a_dry_run_stores_nothing_and_a_repeat_changes_nothing(database_url, database):
    before = await stored(database)
    foreseen = await apply(database_url, FIRST, dry_run=True)
    assert foreseen
    assert await stored(database) == before
    assert await apply(database_url, FIRST) == foreseen
    assert await apply(database_url, FIRST) == []


@pytest.mark.parametrize(
    ("tenants", "message"),
    [
        ({"acme": {"tier": "glod"}}, "did you mean 'gold'"),
        ({"acme": {"teir": "gold"}}, "did you mean 'tier'"),
        ({"a\0b": {"tier": "gold"}}, "should match pattern"),
        ([{"tier": "gold"}], "tenants"),
    ],
)
async def test_one_fault_stores_nothing(database_url, database, tenants, message):
    before = await stored(database)
    with pytest.raises(InvalidError, match=message):
        await apply(database_url, {**FIRST, "tenants": tenants})
    assert await stored(database) == before
