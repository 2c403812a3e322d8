"""Events and logs through real processes."""

import asyncio
import itertools
import random
from collections import Counter

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from fairshare.store.database import Database
from tests.support.receiver import failing_a_third
from tests.support.waiting import eventually

TENANTS = 4
BATCH_JOBS = 50


def submit(system, key, jobs):
    for _ in range(jobs // BATCH_JOBS):
        batch = {"jobs": [{"type": "nothing"}] * BATCH_JOBS}
        system.request("POST", "/v1/batches", key=key, json=batch).raise_for_status()


async def kill_in_turn(system, receiver, kills, events):
    """The kills are spread evenly over the deliveries."""
    for number, api in zip(range(1, kills + 1), itertools.cycle(system.apis)):
        due = events * number // (kills + 1)
        await eventually(lambda due=due: len(receiver.accepted) >= due, 600)
        api.kill()
        await asyncio.to_thread(api.start)


@pytest.mark.parametrize(
    ("jobs", "kills"),
    [(200, 2), pytest.param(10_000, 12, marks=[pytest.mark.soak, pytest.mark.timeout(1_800)])],
)
async def test_every_event_arrives_in_order_while_replicas_are_killed(empty_system, receiver, jobs, kills):
    system = empty_system
    system.apply({"job_types": {"nothing": {"image": "unused", "command": ["true"]}}})
    for add in (system.add_api, system.add_api, system.add_dispatcher, system.add_reaper):
        add()
    system.add_agent("sm=8", "process")
    system.wait_until_ready()
    secret = system.request("POST", "/v1/admin/webhooks", json={"url": receiver.url}).json()["secret"]
    verify, answer, unverified = Webhook(secret).verify, failing_a_third(random.Random(5)), []

    async def verify_then_answer(request, event):
        try:
            verify(await request.read(), dict(request.headers))
        except WebhookVerificationError:
            unverified.append(event)
        return await answer(request, event)

    receiver.answer = verify_then_answer
    for number in range(TENANTS):
        await asyncio.to_thread(submit, system, system.add_tenant(f"tenant-{number}"), jobs // TENANTS)
    await kill_in_turn(system, receiver, kills, events=4 * jobs)

    async with Database.open(system.database_url) as database, database.connection() as connection:
        await eventually(lambda: connection.fetchval("SELECT count(*) = count(finished_at) FROM jobs"), 600)
        written = await connection.fetch(
            "SELECT subject_id, array_agg(id ORDER BY id) AS ids FROM events GROUP BY subject_id"
        )
    await eventually(lambda: len(set(receiver.accepted_ids())) == sum(len(ids) for _, ids in written), 600)

    arrivals = receiver.first_arrivals()
    assert {subject: list(events) for subject, events in arrivals.items()} == dict(map(tuple, written))
    ends = Counter(list(events.values())[-1] for events in arrivals.values())
    assert ends == {"job.completed": jobs, "batch.completed": jobs // BATCH_JOBS}
    batch = next(call.event for call in receiver.accepted if call.event["type"] == "batch.completed")
    assert (batch["data"]["total"], batch["data"]["counts"]) == (BATCH_JOBS, {"completed": BATCH_JOBS})
    assert not unverified
    repeats = len(receiver.accepted) - len(set(receiver.accepted_ids()))
    print(f"{len(receiver.calls)} calls, {len(receiver.accepted)} accepted, {repeats} of them repeats")


async def test_a_jobs_output_and_result_arrive_intact(system, receiver):
    script = r"""
        printf 'a\0b \377 \303'; sleep 0.3; printf '\251'; seq 100000
        cp "$FAIRSHARE_PAYLOAD" "$FAIRSHARE_RESULT"
    """
    job_type = {"image": "unused", "command": ["sh", "-c", script]}
    system.apply({"job_types": {"echo": job_type}})
    key = system.add_tenant("acme")
    system.request("POST", "/v1/admin/webhooks", json={"url": receiver.url, "event_types": ["job.completed"]})
    payload = b'[9007199254740993, 18446744073709551617, 1, "x\\u0000y"]'
    job = system.request("POST", "/v1/jobs", key=key, content=b'{"type": "echo", "payload": %s}' % payload)

    path = f"/v1/jobs/{job.json()['id']}/logs?follow=true"
    followed = await asyncio.to_thread(system.request, "GET", path, key=key)
    numbers = b"".join(b"%d\n" % number for number in range(1, 100_001))
    assert followed.content == b"a\0b \xff \xc3\xa9" + numbers
    assert payload in (await eventually(lambda: receiver.accepted))[0].body
