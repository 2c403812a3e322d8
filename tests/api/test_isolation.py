"""Walks every route. A new one fails here until it is clear how it keeps tenants apart."""

import re
from itertools import chain

import pytest

from fairshare_api.app import routed_app
from tests.api.harness import running_replica
from tests.api.running import JOB, read, submit

ROUTES = [
    f"{method.upper()} {path}"
    for path, methods in routed_app().openapi()["paths"].items()
    for method in methods
]
PUBLIC = {"GET /healthz", "GET /readyz"}
FOR_APP_KEYS = re.compile(r"\w+ /v1/admin/(tenants.*|usage)")
SECRET = "only-the-owner-may-see-this"
TABLES = ("jobs", "batches", "webhooks", "tenants", "api_keys", "job_types")

# Routes that name no object, with the body that an outsider sends. They must work, and for it alone.
UNNAMED = {
    "POST /v1/jobs": JOB,
    "POST /v1/batches": {"jobs": [JOB]},
    "GET /v1/jobs": None,
    "POST /v1/jobs/cancel": None,
    "POST /v1/jobs/retry": None,
    "GET /v1/job-types": None,
    "GET /v1/usage": None,
    "GET /v1/webhooks": None,
    "POST /v1/webhooks": {"url": "http://127.0.0.1:9/"},
}
STREAM = "GET /v1/events"


@pytest.fixture
async def pair(database_url):
    async with running_replica(database_url, webhook_allowed_networks="127.0.0.0/8") as api:
        await api.job_type()
        yield api, await api.tenant("owner"), await api.tenant("outsider")


async def furnish(api, owner):
    """The owner's objects, by the name of the path parameter that takes each."""
    jobs = {"jobs": [JOB | {"payload": SECRET, "labels": {"k": SECRET}}] * 2}
    batch = (await owner.post("/v1/batches", json=jobs, headers={"Idempotency-Key": "shared"})).json()
    await owner.post(f"/v1/jobs/{batch['job_ids'][0]}/cancel")
    webhook = (await owner.post("/v1/webhooks", json={"url": f"http://127.0.0.1:9/{SECRET}"})).json()
    await api.sql(
        "INSERT INTO usage_totals SELECT tenant_id, now(), $1, '', 'lost', 1, 1, 1 FROM batches", SECRET
    )
    return {"job_id": batch["job_ids"], "batch_id": [batch["id"]], "webhook_id": [webhook["id"]]}


async def rows(api):
    return {row[0] for table in TABLES for row in await api.sql(f"SELECT t::text FROM {table} t")}


async def call(client, route, object_id="1"):
    method, path = re.sub(r"{\w+}", object_id, route).split()
    body = UNNAMED.get(route, {} if method == "POST" else None)
    path += "?all=true" if path.endswith(("jobs/cancel", "jobs/retry")) else ""
    return await client.request(method, path, json=body, headers={"Idempotency-Key": f"{route} {object_id}"})


async def test_a_tenant_can_neither_see_nor_change_anothers_data(pair):
    api, owner, outsider = pair
    objects = await furnish(api, owner)
    before, own = await rows(api), []
    for route in ROUTES:
        if route in PUBLIC or route == STREAM or "/v1/admin/" in route:
            continue
        if route in UNNAMED:
            reply = await call(outsider, route)
            assert reply.is_success, (route, reply.text)
            assert not re.search("|".join([SECRET, "owner", *chain(*objects.values())]), reply.text), route
            continue
        names = re.findall(r"{(\w+)}", route)
        assert len(names) == 1 and names[0] in objects, f"{route} is not covered by this test"
        for object_id in objects[names[0]]:
            assert (await call(outsider, route, object_id)).status_code == 404, route
            own.append((route, object_id))
    assert before <= await rows(api)
    assert not await api.sql("SELECT FROM jobs WHERE retry_of = ANY($1)", objects["job_id"])

    # The same calls find their objects for the owner, so the 404s above were not for a wrong path.
    for route, object_id in sorted(own, key=lambda made: made[0].startswith("DELETE")):
        assert (await call(owner, route, object_id)).status_code != 404, route


async def test_filters_keys_and_the_event_stream_do_not_cross_tenants(pair):
    api, owner, outsider = pair
    objects = await furnish(api, owner)
    for filters in (
        {"batch": objects["batch_id"]},
        {"label": f"k={SECRET}"},
        {"type": "echo"},
        {"state": "queued"},
    ):
        assert (await read(outsider, "/v1/jobs", **filters))["items"] == []
        assert (await outsider.post("/v1/jobs/cancel", params=filters)).json()["count"] == 0
    assert (
        await outsider.post("/v1/jobs", json=JOB, headers={"Idempotency-Key": "shared"})
    ).status_code == 201
    last = await submit(outsider)
    async with outsider.stream(*STREAM.split(), params={"after": 0}) as stream:
        async for line in stream.aiter_lines():
            assert "owner" not in line
            if last in line:
                break
    assert last in line


async def test_every_route_demands_the_right_kind_of_key(pair):
    api, owner, _ = pair
    app = api.client((await api.admin.post("/v1/admin/app-keys")).json()["key"], "owner")
    before = await rows(api)
    nobody, stranger = api.client(), api.client("wrong")
    for route in set(ROUTES) - PUBLIC:
        assert (await call(nobody, route)).status_code == 401, route
        assert (await call(stranger, route)).status_code == 401, route
        if "/v1/admin/" in route:
            assert (await call(owner, route)).status_code == 403, route
            assert ((await call(app, route)).status_code != 403) == bool(FOR_APP_KEYS.fullmatch(route)), route
    assert await rows(api) == before
