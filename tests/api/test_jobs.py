import asyncio
from datetime import UTC, datetime, timedelta

from fairshare.protocol import worker_pb2 as pb
from fairshare.store import job_search
from fairshare.store.jobs import PAGE_BYTES
from tests.api.running import JOB, read, start, submit, submit_many


async def listed(client, path="/v1/jobs", **filters):
    """The ids on all pages."""
    ids = []
    while True:
        page = await read(client, path, **filters)
        ids += [job["id"] for job in page["items"]]
        if page["next_cursor"] is None:
            return ids
        filters["cursor"] = page["next_cursor"]


async def test_status_shows_a_running_jobs_cpu_and_progress_and_then_its_result(acme, stage):
    job, agent = await submit(acme), await stage.agent(name="one")
    work = await start(agent)
    await stage.age(work, 10, "started_at")
    await agent.heartbeat(work, cpu_ms=1_500, progress=b'{"page":3}')
    running = await read(acme, f"/v1/jobs/{job}", wait=0.05)
    assert (running["state"], running["cpu_seconds"], running["progress"]) == ("running", 1.5, {"page": 3})
    [live] = (await read(acme, f"/v1/jobs/{job}/attempts"))["items"]
    assert (live["outcome"], live["cpu_seconds"], live["worker"].endswith("/one")) == (None, 1.5, True)

    waiting = asyncio.create_task(acme.get(f"/v1/jobs/{job}?wait=50"))
    await agent.finish(work, cpu_ms=2_000, result=b"[18446744073709551617,1.0]")
    ended = await waiting
    assert (ended.json()["state"], ended.json()["cpu_seconds"]) == ("completed", 2)
    assert b'"result":[18446744073709551617,1.0]' in ended.content


async def test_cancel_is_repeatable_until_a_job_has_ended_another_way(acme, stage):
    running, queued = await submit_many(acme, 2)
    agent = await stage.agent()
    work = await start(agent)
    for _ in range(2):
        assert (await acme.post(f"/v1/jobs/{queued}/cancel")).json()["state"] == "cancelled"
        asked = (await acme.post(f"/v1/jobs/{running}/cancel")).json()
        assert (asked["state"], asked["cancel_requested"]) == ("running", True)
    await agent.finish(work)
    assert (await acme.post(f"/v1/jobs/{running}/cancel")).status_code == 409


async def test_every_filter_agrees_with_the_whole_list(api, acme, stage, monkeypatch):
    # The tenant's five queued jobs are a shallow queue, and everyone's six a deep one.
    monkeypatch.setattr(job_search, "_SHALLOW_QUEUE", 5)
    await api.job_type("other", max_attempts=1)
    await submit(await api.tenant("paused", paused=True), labels={"n": "0"})
    ids = [
        await submit(acme, type=("echo", "other")[n % 2], labels={"n": str(n % 3), "a": "b=c"})
        for n in range(9)
    ]
    ids += await submit_many(acme, 2, run_at=(datetime.now(UTC) + timedelta(days=1)).isoformat())
    agent = await stage.agent("sm", "sm")
    for outcome in (pb.OUTCOME_COMPLETED, pb.OUTCOME_FAILED, pb.OUTCOME_COMPLETED):
        await agent.finish(await start(agent), outcome)
    await start(agent, 0), await agent.take(1)
    await acme.post(f"/v1/jobs/{ids[6]}/cancel")

    assert await listed(acme, limit=4) == ids[::-1]
    jobs = (await read(api.admin, "/v1/admin/jobs"))["items"]
    middle, batch = datetime.fromisoformat(jobs[5]["created_at"]), jobs[0]["batch_id"]
    others = [
        ({}, lambda job: True),
        ({"type": "other"}, lambda job: job["type"] == "other"),
        ({"label": "n=0"}, lambda job: job["labels"].get("n") == "0"),
        ({"label": ["a=b=c", "n=1"]}, lambda job: job["labels"].get("n") == "1"),
        ({"batch": batch}, lambda job: job["batch_id"] == batch),
        ({"created_after": middle}, lambda job: datetime.fromisoformat(job["created_at"]) >= middle),
        ({"created_before": middle}, lambda job: datetime.fromisoformat(job["created_at"]) < middle),
    ]
    for states in (
        [],
        ["queued"],
        ["running"],
        ["completed"],
        ["failed"],
        ["assigned", "cancelled", "queued"],
    ):
        for filters, keeps in others:
            kept = [job for job in jobs if keeps(job) and job["state"] in (states or [job["state"]])]
            own = [job["id"] for job in kept if job["tenant"] == "acme"]
            assert await listed(acme, state=states, limit=4, **filters) == own, (states, filters)
            assert await listed(api.admin, "/v1/admin/jobs", state=states, **filters) == [
                j["id"] for j in kept
            ]


async def test_a_page_of_large_jobs_is_cut_short_and_loses_none(acme):
    ids = await submit_many(acme, 20, payload="x" * 250_000)
    assert len((await read(acme, "/v1/jobs"))["items"]) == 17
    assert await listed(acme) == ids[::-1]


async def test_labels_count_towards_the_size_of_a_page(acme):
    await submit_many(acme, 300, labels={str(n): "😀" * 256 for n in range(32)})
    assert len((await acme.get("/v1/jobs?limit=300")).content) < 1.1 * PAGE_BYTES


async def test_bad_queries_and_ids_are_refused_with_their_cause(acme):
    for path, status, cause in [
        ("/v1/jobs?stat=queued", 422, "did you mean 'state'"),
        ("/v1/jobs?label=x%00y=1", 422, "label"),
        ("/v1/jobs?type=x%00y", 422, "type"),
        ("/v1/jobs?cursor=1", 422, "cursor"),
        ("/v1/jobs/x%00y", 404, "UUID"),
    ]:
        refused = await acme.get(path)
        assert (refused.status_code, cause in refused.json()["detail"]) == (status, True), refused.text


async def test_a_retry_is_a_new_job_within_what_its_type_now_allows(api, acme):
    old = await submit(acme, payload={"a": 1}, size="lg", priority=2, labels={"k": "v"})
    assert (await acme.post(f"/v1/jobs/{old}/retry")).status_code == 409
    await acme.post(f"/v1/jobs/{old}/cancel")
    await api.job_type(max_size="md", timeout_seconds=5)
    first, repeat = [await acme.post(f"/v1/jobs/{old}/retry", headers={"Idempotency-Key": "k"}) for _ in "12"]
    assert (first.status_code, repeat.status_code, repeat.json()) == (201, 200, first.json())
    expected = {"retry_of": old, "payload": {"a": 1}, "priority": 2, "labels": {"k": "v"}, "size": "md"}
    assert {name: first.json()[name] for name in expected} == expected
    assert first.json()["timeout_seconds"] == 5


async def test_bulk_cancel_and_retry_touch_only_the_chosen_jobs_and_only_once(api, acme, stage):
    async def bulk(client, path, **filters):
        count = 0
        while True:
            done = (await client.post(path, params=filters)).raise_for_status().json()
            count, filters["cursor"] = count + done["count"], done["next_cursor"]
            if done["next_cursor"] is None:
                return count

    chosen, spared = await submit_many(acme, 600, labels={"k": "v"}), await submit(acme)
    assert (await acme.post("/v1/jobs/cancel", json={"label": "k=v"})).status_code == 422
    assert "all=true" in (await acme.post("/v1/jobs/cancel")).json()["detail"]
    # As from a shell variable that is not set: an empty filter must not choose everything.
    for name in ("tenant", "type", "label", "batch", "state", "created_before"):
        assert (await api.admin.post(f"/v1/admin/jobs/cancel?{name}=")).status_code == 422, name
    assert await bulk(acme, "/v1/jobs/cancel", label="k=v") == 600
    assert await listed(acme, state="queued") == [spared]
    assert [
        await bulk(acme, "/v1/jobs/retry", all=True),
        await bulk(api.admin, "/v1/admin/jobs/retry", all=True),
    ] == [600, 0]
    retried = await api.sql("SELECT retry_of FROM jobs WHERE retry_of IS NOT NULL ORDER BY 1")
    assert [row[0] for row in retried] == chosen
    assert await bulk(api.admin, "/v1/admin/jobs/cancel", tenant="acme") == 601


async def test_a_bulk_retry_skips_what_was_retried_alone_or_whose_retry_is_erased(acme):
    by_hand, _ = await submit_many(acme, 2)
    await acme.post("/v1/jobs/cancel?all=true")
    await acme.post(f"/v1/jobs/{by_hand}/retry")
    assert (await acme.post("/v1/jobs/retry?all=true")).json()["count"] == 1
    for retry in await listed(acme, state="queued"):
        await acme.post(f"/v1/jobs/{retry}/cancel")
        await acme.delete(f"/v1/jobs/{retry}")
    again = (await acme.post("/v1/jobs/retry?all=true")).json()
    assert (again["count"], again["skipped"]) == (0, 2)


async def test_a_retry_that_cannot_be_recorded_is_not_made(acme, monkeypatch):
    async def outage(*_):
        raise ConnectionResetError

    job_id = await submit(acme)
    await acme.post(f"/v1/jobs/{job_id}/cancel")
    with monkeypatch.context() as patch:
        patch.setattr("fairshare.store.submit._mark_retried", outage)
        assert (await acme.post(f"/v1/jobs/{job_id}/retry")).status_code == 503
    assert (await acme.post("/v1/jobs/retry?all=true")).json()["count"] == 1
    assert len(await listed(acme, state="queued")) == 1


async def test_one_full_queue_does_not_stop_a_retry_across_tenants(api, acme):
    full = await api.tenant("full", max_queued=1)
    await submit(acme), await submit(full)
    await api.admin.post("/v1/admin/jobs/cancel?all=true")
    blocker = await submit(full)
    assert (await full.post("/v1/jobs/retry?all=true")).status_code == 429
    first = (await api.admin.post("/v1/admin/jobs/retry?all=true")).json()
    assert first == {"count": 1, "skipped": 0, "queue_full": 1, "next_cursor": None}

    await full.post(f"/v1/jobs/{blocker}/cancel")
    await full.delete(f"/v1/jobs/{blocker}")
    second = (await api.admin.post("/v1/admin/jobs/retry?all=true")).json()
    assert second == {"count": 1, "skipped": 1, "queue_full": 0, "next_cursor": None}


async def test_a_repeated_batch_keeps_its_ids_in_place_after_an_erasure(acme):
    async def send():
        reply = await acme.post("/v1/batches", json={"jobs": [JOB] * 3}, headers={"Idempotency-Key": "k"})
        return reply.json()["job_ids"]

    ids = await send()
    await acme.post(f"/v1/jobs/{ids[0]}/cancel")
    await acme.delete(f"/v1/jobs/{ids[0]}")
    assert (await send(), await listed(acme)) == (ids, ids[:0:-1])


async def test_a_bulk_call_across_tenants_refuses_a_tenant_header_that_it_would_ignore(api, acme):
    job = await submit(acme)
    await api.tenant("other")
    for action in ("cancel", "retry"):
        reply = await api.admin.post(f"/v1/admin/jobs/{action}", headers={"Fairshare-Tenant": "other"})
        assert (reply.status_code, "?tenant=other" in reply.text) == (422, True)
    assert (await read(acme, f"/v1/jobs/{job}"))["state"] == "queued"

    reply = await api.admin.post("/v1/admin/jobs/cancel?tenant=acme", headers={"Fairshare-Tenant": "acme"})
    assert reply.json()["count"] == 1
