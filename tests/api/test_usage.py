import csv

from pytest import approx

from fairshare.protocol import worker_pb2 as pb
from fairshare.store import usage as store
from tests.api.running import read, start, submit
from tests.support.waiting import eventually


async def test_totals_equal_the_attempts_and_outlive_them(api, acme, stage):
    await api.job_type(retry_backoff_seconds=0)
    job, agent = await submit(acme), await stage.agent()
    for outcome, cpu_ms in ((pb.OUTCOME_FAILED, 1_250), (pb.OUTCOME_COMPLETED, 2_001)):
        work = await start(agent)
        await stage.age(work, 10, "assigned_at", "started_at")
        await agent.finish(work, outcome, cpu_ms=cpu_ms)
    attempts = (await read(acme, f"/v1/jobs/{job}/attempts"))["items"]
    total = (await read(acme, "/v1/usage", group_by="type"))["items"]
    slot_seconds = approx(sum(attempt["slot_seconds"] for attempt in attempts))
    assert total == [{"type": "echo", "attempts": 2, "cpu_seconds": 3.251, "slot_seconds": slot_seconds}]

    await submit(acme)
    [traced] = csv.DictReader((await api.admin.get("/v1/admin/trace")).text.splitlines())
    assert 10 <= float(traced.pop("run_seconds")) < 100
    assert list(traced.values()) == [job, "acme", "gold", "echo", "sm", "0.0", "2.001", "60.0", "", "0"]

    await api.admin.delete("/v1/admin/tenants/acme")
    kept = (await read(api.admin, "/v1/admin/usage", tenant="acme"))["items"]
    assert [(row["outcome"], row["cpu_seconds"]) for row in kept] == [("completed", 2.001), ("failed", 1.25)]
    assert await read(await api.tenant("acme"), "/v1/usage") == {"items": []}


async def test_ranges_groups_and_csv_across_many_tenants(api, acme, monkeypatch):
    await api.sql("INSERT INTO tenants (name, tier) SELECT 't' || n, 'free' FROM generate_series(1, 449) n")
    await api.sql(
        """
        INSERT INTO usage_totals
        SELECT id, hour, 'echo', tier, outcome, 1, 1500, 2000
        FROM tenants, unnest('{2030-01-31 23:00, 2030-02-01 00:00}'::timestamptz[]) hour,
            unnest('{completed, lost}'::text[]) outcome
        """
    )
    january = {"from": "2030-01-01", "to": "2030-02-01"}
    assert len((await read(api.admin, "/v1/admin/usage", **january))["items"]) == 900
    by_tier = await read(api.admin, "/v1/admin/usage", group_by="tier", outcome="completed", **january)
    assert [(row["tier"], row["cpu_seconds"]) for row in by_tier["items"]] == [("free", 673.5), ("gold", 1.5)]

    table = await acme.get("/v1/usage", headers={"Accept": "text/csv"})
    assert table.text.splitlines() == [
        "day,type,attempts,cpu_seconds,slot_seconds",
        "2030-01-31,echo,2,3.0,4.0",
        "2030-02-01,echo,2,3.0,4.0",
    ]
    hours = await acme.get("/v1/usage?format=csv&group_by=hour,outcome&from=2030-02-01T01:00:00%2B01:00")
    assert hours.text.splitlines()[1] == "2030-02-01T00:00:00Z,completed,1,1.5,2.0"
    groups = ("day,tenant,outcome", "hour,day,tier,type")
    whole = [await read(api.admin, "/v1/admin/usage", group_by=keys) for keys in groups]
    assert [len(usage["items"]) for usage in whole] == [1_800, 4]
    for keys, usage, page_rows in zip(groups, whole, (99, 1), strict=True):
        monkeypatch.setattr(store, "PAGE_ROWS", page_rows)
        assert await read(api.admin, "/v1/admin/usage", group_by=keys) == usage
    for query, cause in (("from=2030-01-01T00:30:00Z", "whole UTC hours"), ("form=2030-01-01", "form")):
        assert cause in (await acme.get(f"/v1/usage?{query}")).json()["detail"]


async def test_one_tenants_usage_is_read_without_the_other_tenants_rows(database):
    fill = """
        INSERT INTO usage_totals
        SELECT generate_series(1, 10000), '2027-01-01', 'echo', 'gold', 'completed', 1, 1, 1;
        ANALYZE usage_totals
    """
    rows_read = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'usage_totals'"
    query = store.UsageQuery(["day", "type"], None, None, [])
    async with database.connection() as connection:
        await connection.execute(fill)
        # Postgres reconsiders a prepared statement's plan after five runs.
        for _ in range(10):
            await store.sum_usage(connection, query, [5], ())
        await connection.close()
    async with database.connection() as connection:
        await eventually(lambda: connection.fetchval(f"SELECT ({rows_read}) >= 10"))
        assert await connection.fetchval(rows_read) < 100
