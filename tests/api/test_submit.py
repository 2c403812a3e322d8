import asyncio
import json
from collections import Counter
from datetime import UTC, datetime, timedelta
from uuid import UUID

import pytest

from fairshare.apply import apply
from fairshare.store.changes import decode
from tests.api.harness import running_replica

JOB = {"type": "echo"}


def key(value):
    return {"Idempotency-Key": value}


async def test_the_reply_to_a_submit_is_the_stored_job(api, acme):
    run_at = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
    full = {"payload": [1], "size": "md", "est_cpu_seconds": 2.5, "timeout_seconds": 9, "max_attempts": 2}
    for body in (JOB, JOB | full | {"priority": 3, "labels": {"a": "b"}, "run_at": run_at}):
        made = await acme.post("/v1/jobs", json=body)
        assert made.status_code == 201
        job = made.json()
        assert job == (await acme.get(f"/v1/jobs/{job['id']}")).json()
        assert UUID(job["id"]).version == 7
        assert UUID(job["id"]).int >> 80 == round(
            datetime.fromisoformat(job["created_at"]).timestamp() * 1000
        )
    assert {name: job[name] for name in full} == full
    assert [row[0] for row in await api.sql("SELECT job_id FROM delayed")] == [job["id"]]
    assert len(await api.sql("SELECT FROM queue")) == 1
    assert len(await api.sql("SELECT FROM events WHERE type = 'job.queued'")) == 2


async def test_a_batch_keeps_its_order_and_tells_the_dispatchers(api, acme):
    jobs = [JOB | {"payload": n, "priority": n % 2} for n in range(1_000)]
    batch = (await acme.post("/v1/batches", json={"jobs": jobs})).json()
    rows = await api.sql("SELECT id, payload, tenant_id, enqueue_seq FROM jobs ORDER BY enqueue_seq")
    assert [(row[0], int(row[1])) for row in rows] == list(zip(batch["job_ids"], range(1_000), strict=True))
    lanes = [lane for (body,) in await api.sql("SELECT body FROM changes") for lane in decode(body).lanes]
    assert lanes == [(rows[0][2], "echo", "sm", -1, rows[0][3])]
    assert (await acme.get(f"/v1/batches/{batch['id']}")).json()["counts"]["queued"] == 1_000


async def test_one_bad_job_refuses_its_whole_batch(api, acme):
    refused = await acme.post("/v1/batches", json={"jobs": [JOB, JOB, {"type": "ecko"}]})
    assert refused.json()["detail"] == "jobs[2]: unknown job type 'ecko'; did you mean 'echo'?"
    assert (await acme.post("/v1/batches", json={"jobs": [JOB] * 1_001})).status_code == 413
    assert not await api.sql("SELECT FROM jobs")


async def test_digits_and_characters_arrive_intact(api, acme):
    payload = '[9007199254740993, 18446744073709551617, 1, 1.10, 1e999, "x\\u0000y", "é😀"]'.encode()
    made = await acme.post("/v1/jobs", content=b'{"type":"echo","payload":%s}' % payload, headers=key("k"))
    assert payload in made.content
    assert payload in (await acme.get("/v1/jobs")).content
    assert (await api.sql("SELECT payload FROM jobs"))[0][0] == payload


async def test_bad_requests_name_their_cause(api, acme):
    await api.job_type("small", size="sm", max_attempts=2, timeout_seconds=10)
    await api.job_type("premium", tiers=["diamond"])
    for body, status, cause in [
        (b"", 400, "not JSON"),
        (b'{"type":"echo","payload":NaN}', 400, "not JSON"),
        (b'{"type":"echo","payload":"\xff"}', 400, "UTF-8"),
        (b'{"type":"echo","payload":%s}' % (b"[" * 65 + b"]" * 65), 422, "64 levels"),
        (b'{"type":"echo","payload":%s' % (b"[" * 100_000), 422, "nested"),
        (JOB | {"payload": "x" * 256 * 1024}, 413, "262144"),
        (JOB | {"prority": 1}, 422, "prority"),
        (JOB | {"priority": 2**31}, 422, "priority"),
        (JOB | {"labels": {"a": "x\0y"}}, 422, "labels"),
        (JOB | {"labels": {"x\0y": "a"}}, 422, "labels"),
        (JOB | {"size": "x\0y"}, 422, "size"),
        (JOB | {"run_at": "2030-01-01T00:00:00"}, 422, "timezone"),
        (JOB | {"run_at": "9999-12-31T23:59:59-23:00"}, 422, "run_at"),
        (JOB | {"est_cpu_seconds": 0}, 422, "est_cpu_seconds"),
        ({"type": "x\0y"}, 422, "unknown job type"),
        ({"type": "small", "size": "md"}, 422, "size 'md'"),
        ({"type": "small", "max_attempts": 3}, 422, "at most 2"),
        ({"type": "small", "timeout_seconds": 11}, 422, "at most 10"),
        ({"type": "premium"}, 403, "gold tier"),
    ]:
        refused = await acme.post("/v1/jobs", content=body if isinstance(body, bytes) else json.dumps(body))
        assert refused.headers["content-type"] == "application/problem+json"
        assert (refused.status_code, cause in refused.json()["detail"]) == (status, True), refused.text
    assert not await api.sql("SELECT FROM jobs")


async def test_a_payload_must_fit_its_types_schema(api, acme):
    properties = {"pages": {"type": "integer", "minimum": 1}, "name": {"pattern": "^(a+)+$"}}
    await api.job_type(payload_schema={"type": "object", "properties": properties})
    assert (await acme.post("/v1/jobs", json=JOB | {"payload": {"pages": 2**70}})).status_code == 201
    for payload, place in [({"pages": 0}, "payload.pages"), ({"name": "a" * 100_000 + "!"}, "payload.name")]:
        refused = await acme.post("/v1/jobs", json=JOB | {"payload": payload})
        assert refused.json()["detail"].startswith(place)
    assert (await acme.post("/v1/jobs", content=b'{"type":"echo","payload":1e999}')).status_code == 422


@pytest.mark.parametrize(("path", "wrap"), [("/v1/jobs", b"%s"), ("/v1/batches", b'{"jobs":[%s]}')])
async def test_a_key_makes_a_repeat_safe(api, acme, path, wrap):
    async def post(body, client=acme):
        return await client.post(path, content=wrap % body, headers=key("k"))

    first = await post(b'{"type":"echo","payload":{"a":0.1,"b":2}}')
    assert (await post(b'{"type":"echo"}', await api.tenant("other"))).status_code == 201
    assert (await post(b'{"type":"echo","payload":{"a":0.10000000000000001,"b":2}}')).status_code == 422
    for change in ({"tier": "gold"}, {"tier": "gold", "max_queued": 1}, {"tier": "free"}):
        await api.job_type(tiers=["gold"])
        await api.admin.put("/v1/admin/tenants/acme", json=change)
        repeat = await post(b'{ "payload": {"b": 2, "a": 0.1}, "type": "echo" }')
        assert (first.status_code, repeat.status_code, repeat.json()) == (201, 200, first.json())


async def test_fifty_submits_with_one_key_over_two_replicas_make_one_job(api, acme, database_url):
    async with running_replica(database_url) as second:
        clients = [acme, second.client(acme.headers["authorization"].split()[1])] * 25
        replies = await asyncio.gather(*(c.post("/v1/jobs", json=JOB, headers=key("k")) for c in clients))
    assert Counter(reply.status_code for reply in replies) == {201: 1, 200: 49}
    assert {reply.json()["id"] for reply in replies} == {
        row[0] for row in await api.sql("SELECT id FROM jobs")
    }


async def test_the_queue_limit_is_exact_over_two_replicas(api, acme, database_url):
    tight = await api.tenant("tight", max_queued=17)
    await tight.post("/v1/jobs", json=JOB, headers=key("old"))
    async with running_replica(database_url) as second:
        clients = [tight, second.client(tight.headers["authorization"].split()[1])] * 10
        replies = await asyncio.gather(
            *(client.post("/v1/batches", json={"jobs": [JOB] * 17}) for client in clients),
            *(client.post("/v1/jobs", json=JOB, headers=key("old")) for client in clients),
            *(client.post("/v1/jobs", json=JOB) for client in [*clients, acme]),
        )
    assert Counter(reply.status_code for reply in replies) == {201: 16 + 1, 200: 20, 429: 20 + 4}
    assert (replies[0].json()["code"], replies[0].headers["retry-after"]) == ("queue_full", "5")
    assert (await api.admin.get("/v1/admin/tenants/tight")).json()["queued"] == 17


async def test_a_type_and_tenant_stored_elsewhere_work_at_once(api, database_url):
    types = {"new": {"image": "busybox", "command": ["true"]}}
    await apply(database_url, {"job_types": types, "tenants": {"fresh": {"tier": "free"}}})
    made = await api.admin.post("/v1/jobs", json={"type": "new"}, headers={"Fairshare-Tenant": "fresh"})
    assert made.json()["tenant"] == "fresh"


async def test_only_a_valid_traceparent_is_kept(api, acme):
    valid = f"00-{'a' * 32}-{'b' * 16}-01"
    for header in (valid, f"00-{'0' * 32}-{'b' * 16}-01", "nonsense"):
        await acme.post("/v1/jobs", json=JOB, headers={"traceparent": header})
    assert [row[0] for row in await api.sql("SELECT traceparent FROM jobs ORDER BY id")] == [
        valid,
        None,
        None,
    ]
