"""Mistakes that callers often make get a reply that names the cause, or simply work."""

import pytest

from tests.api.running import submit


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b" ", "it is empty"),
        (rb'{"type":"echo","payload":"cut \ud83d"}', "half of a character"),
        (rb'{"type":"echo","payload":"\ude00 cut"}', "half of a character"),
        (rb'{"type":"echo","payload":"whole \ud83d\ude00, plain \\ud83d"', "truncated"),
    ],
)
async def test_a_body_that_is_not_json_is_told_why(acme, body, cause):
    reply = await acme.post("/v1/jobs", content=body)
    assert reply.status_code == 400
    assert cause in reply.json()["detail"]


async def test_an_unknown_path_is_named(acme):
    reply = await acme.get("/v1/v1/jobs")
    assert reply.status_code == 404
    assert "GET /v1/v1/jobs" in reply.json()["detail"]


async def test_a_zones_plus_sign_need_not_be_escaped_in_a_query(acme):
    job = await submit(acme)
    page = (await acme.get("/v1/jobs?created_after=2020-01-01T00:00:00+01:00")).json()
    assert [each["id"] for each in page["items"]] == [job]
    assert (await acme.get("/v1/usage?from=2020-01-01T05:30:00+05:30")).status_code == 200
    assert (await acme.get("/v1/usage", params={"from": "2020-01-01 05:00"})).status_code == 200


async def test_a_batch_that_can_never_fit_the_queue_is_told_so(api, acme):
    small = await api.tenant("small", max_queued=2)
    reply = await small.post("/v1/batches", json={"jobs": [{"type": "echo"}] * 3})
    assert reply.status_code == 429
    assert "3 jobs can never fit" in reply.json()["detail"]
