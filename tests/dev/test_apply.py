import pytest

from fairshare.apply import apply
from fairshare.config.file import read_toml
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
        '~ job_types.echo.env = {"B": "2"} (was {"A": "1"})',
    ]
    catalog, plans = await stored(database)
    assert catalog.policy.scheduler.half_life == 86_400
    assert catalog.job_types["echo"].env == {"B": "2"}
    assert (plans["acme"].tier, plans["acme"].max_running, plans["zenith"].tier) == ("gold", 3, "gold")


async def test_false_turns_an_option_off(database_url, database):
    await apply(database_url, FIRST | {"scheduler": {"preempt_after_seconds": 2}})
    off = {"scheduler": {"preempt_after_seconds": False}, "tenants": {"acme": {"max_running": False}}}
    assert len(await apply(database_url, off | {"tiers": {"free": {"max_running": False}}})) == 3
    catalog, plans = await stored(database)
    assert catalog.policy.scheduler.preempt_after_seconds is None
    assert (catalog.policy.tiers["free"].max_running, plans["acme"].max_running) == (None, None)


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
        ({"acme": {"tier": "gold", "max_running": True}}, "max_running takes a value, not true"),
        ({"acme": {"tier": "gold", "multiplier": False}}, "multiplier takes a value, not false"),
        ({"acme": {"tier": "gold", "max_inflight_cpu_seconds": "off"}}, "false to unset"),
        ([{"tier": "gold"}], "tenants"),
    ],
)
async def test_one_fault_stores_nothing(database_url, database, tenants, message):
    before = await stored(database)
    with pytest.raises(InvalidError, match=message):
        await apply(database_url, {**FIRST, "tenants": tenants})
    assert await stored(database) == before


async def test_options_that_would_take_every_connected_slot_are_refused(database_url, database):
    async with database.connection() as connection:
        await connection.execute("""
            WITH agent AS (INSERT INTO agents (name, instance) VALUES ('a', '1') RETURNING id)
            INSERT INTO slots (agent_id, number, size) SELECT id, n, 'sm' FROM agent, generate_series(0, 1) n
        """)
    with pytest.raises(InvalidError, match="every slot would be an express slot"):
        await apply(database_url, {"sizes": {"sm": {"express_slots": 2, "express_cpu_seconds": 9}}})
    assert await apply(database_url, {"sizes": {"sm": {"express_slots": 1, "express_cpu_seconds": 9}}})


@pytest.mark.parametrize(
    "saved",
    [str.encode, lambda text: text.encode("utf-8-sig"), lambda text: text.replace("\n", "\r\n").encode()],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "f.toml").write_bytes(saved('[a]\nb = """\né\nx"""\n'))
    assert read_toml(tmp_path / "f.toml") == {"a": {"b": "é\nx"}}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("[a]\ntier = \u201cgold\u201d".encode(), "line 2.*left double quotation mark"),
        ("tier =\u00a01".encode(), "no-break space"),
        (b"memory = 3GiB", "needs quotes"),
        (b"```toml\na = 1\n```", "Markdown fence"),
        ("a = 1".encode("utf-16"), "save it as UTF-8"),
        (b"a = " + b"[" * 5_000, "nested too deeply"),
        (b"a = " + b"1" * 5_000, "not valid TOML"),
    ],
    ids=["curly", "no-break", "unquoted", "fence", "utf-16", "deep", "long"],
)
def test_a_broken_file_names_the_cause(tmp_path, content, cause):
    (tmp_path / "f.toml").write_bytes(content)
    with pytest.raises(InvalidError, match=cause):
        read_toml(tmp_path / "f.toml")
