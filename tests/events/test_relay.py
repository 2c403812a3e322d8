import asyncio
import random

import pytest
from standardwebhooks import Webhook

from fairshare.store.deliveries import FAN_OUT_EVENTS
from fairshare_api.events import caller
from fairshare_api.events import relay as relay_module
from fairshare_api.events.relay import DOWN_AFTER_FAILURES, MAX_CALLS_PER_WEBHOOK, MAX_RETRY_SECONDS
from tests.api.harness import running_replica
from tests.events.outbox import LIFE
from tests.support.receiver import Receiver, always, failing_a_third
from tests.support.waiting import eventually

ADMIN = "/v1/admin/webhooks"
RESULT = b'{"n": [9007199254740993, 18446744073709551617, 1, 1.10],\r\n "text": "x\\u0000y \xc3\xa9"}'


async def failures(client, webhook, **params):
    reply = await client.get(f"{ADMIN}/{webhook['id']}/failures", params=params)
    return reply.raise_for_status().json()["items"]


async def is_drained(api):
    return not await api.sql("SELECT FROM deliveries UNION ALL SELECT FROM webhooks WHERE due_at IS NOT NULL")


async def test_a_call_is_signed_and_keeps_every_digit(outbox, relay, receiver):
    webhook = await receiver.register(await relay.tenant("acme"))
    job = await outbox.job(state="completed", result=RESULT, labels='{"doc": "7"}', cpu_ms=1_500)
    await receiver.has_accepted(await outbox.emit([job], ["job.cancel_requested", "job.completed"]))

    earlier, last = (Webhook(webhook["secret"]).verify(call.body, call.headers) for call in receiver.calls)
    assert RESULT in receiver.calls[1].body
    assert (earlier["data"]["state"], earlier["data"]["result"]) == ("running", None)
    assert last["type"] == "job.completed" and last["timestamp"].endswith("Z")
    expected = {"id": job, "tenant": "acme", "state": "completed", "labels": {"doc": "7"}, "cpu_seconds": 1.5}
    assert last["data"].items() >= expected.items()


async def test_a_webhook_gets_its_owners_later_events_of_its_types(outbox, relay, receiver):
    other = await relay.tenant("other")
    await outbox.emit(tenant="other", types=LIFE)
    async with Receiver() as operator:
        await operator.register(relay.admin, ADMIN)
        await receiver.register(other, event_types=["job.completed"])
        ids = await outbox.emit(types=LIFE) + await outbox.emit(tenant="other", types=LIFE)
        await operator.has_accepted(ids)
        await eventually(lambda: is_drained(relay))
        assert sorted(operator.accepted_ids()) == ids
    assert receiver.accepted_ids() == ids[-1:]
    assert receiver.calls[0].event["data"]["erased"]


async def test_an_event_that_commits_late_is_not_skipped(outbox, relay, receiver):
    await receiver.register(relay.admin, ADMIN)
    await receiver.has_accepted(await outbox.emit())
    async with outbox.uncommitted() as late:
        early = await outbox.emit()
        await eventually(lambda: relay.state.events.horizon._unsettled or early[0] in receiver.accepted_ids())
    await receiver.has_accepted(late + early)


async def test_two_replicas_keep_each_jobs_order_through_failures(database_url, outbox, relay, receiver):
    receiver.answer = failing_a_third(random.Random(1))
    webhook = await receiver.register(relay.admin, ADMIN)
    jobs = [await outbox.job() for _ in range(20)]
    async with running_replica(database_url, relay=True):
        ids = []
        for kind in LIFE:
            ids += await outbox.emit(jobs, [kind])
            await eventually(lambda: len(receiver.calls) >= len(ids) // 2)  # noqa: B023
        # Redelivery stands in for waiting out the longer delays, and must keep the order too.
        while not await is_drained(relay) or len(receiver.accepted) < len(ids):
            await relay.admin.post(f"{ADMIN}/{webhook['id']}/redeliver")
            await asyncio.sleep(0.05)
    assert [list(events.values()) for events in receiver.first_arrivals().values()] == [LIFE] * 20
    assert len({call.headers["webhook-id"] for call in receiver.calls}) == len(ids) < len(receiver.calls)


async def test_a_failing_job_holds_back_only_its_own_events(outbox, relay, receiver):
    stuck = await outbox.job()

    async def refuse_one(_, event):
        return 503 if event["data"]["id"] == stuck else 200

    receiver.answer = refuse_one
    webhook = await receiver.register(relay.admin, ADMIN)
    [first] = await outbox.emit([stuck])
    await eventually(lambda: failures(relay.admin, webhook))
    later = await outbox.emit([stuck], LIFE[1:])
    await receiver.has_accepted(await outbox.emit(types=LIFE))

    [failure] = await failures(relay.admin, webhook)
    assert (failure["event_id"], failure["subject_id"], failure["error"]) == (first, stuck, "HTTP 503")
    assert not set(later) & {call.event["id"] for call in receiver.calls}
    receiver.answer = always(200)
    await receiver.has_accepted(later)
    assert list(receiver.first_arrivals()[stuck]) == [first, *later]


async def test_retry_number_100_000_waits_the_cap_until_redelivered(outbox, relay, receiver):
    receiver.answer = always(500)
    webhook = await receiver.register(relay.admin, ADMIN)
    ids = await outbox.emit(types=LIFE)
    await eventually(
        lambda: relay.sql("UPDATE deliveries SET failures = 99999 WHERE failures > 0 RETURNING 1")
    )
    capped = (
        "SELECT FROM deliveries WHERE failures >= 100000 AND due_at - failed_at = make_interval(secs => $1)"
    )
    await eventually(lambda: relay.sql(capped, MAX_RETRY_SECONDS))

    receiver.answer = always(200)
    reply = await relay.admin.post(f"{ADMIN}/{webhook['id']}/redeliver", json={"event_ids": ids})
    assert reply.json() == {"count": 1, "next_cursor": None}
    await receiver.has_accepted(ids)
    assert receiver.accepted_ids() == ids


async def test_old_events_are_abandoned_and_can_be_redelivered(outbox, relay, receiver):
    receiver.answer = always(500)
    webhook = await receiver.register(relay.admin, ADMIN)
    ids = await outbox.emit(types=LIFE, age_days=4)
    await eventually(lambda: failures(relay.admin, webhook, cursor=ids[2]))
    assert [failure["next_try_at"] for failure in await failures(relay.admin, webhook)] == [None] * 4
    page = (await relay.admin.get(f"{ADMIN}/{webhook['id']}/failures?limit=3")).json()
    assert (len(page["items"]), page["next_cursor"]) == (3, str(ids[2]))

    receiver.answer = always(200)
    assert (await relay.admin.post(f"{ADMIN}/{webhook['id']}/redeliver")).json()["count"] == 4
    await eventually(lambda: is_drained(relay))
    assert receiver.accepted_ids() == ids


async def test_a_receiver_that_sends_a_byte_a_second_delays_no_other(database_url, outbox, receiver):
    async def drip(request, _):
        request.transport.write(b"HTTP/1.1 200 OK\r\nX: ")
        while True:
            request.transport.write(b"x")
            await asyncio.sleep(1)

    # No call times out within the test, so the other receiver cannot have waited for one.
    options = {"relay": True, "webhook_allowed_networks": "127.0.0.1", "webhook_timeout_seconds": 300}
    async with running_replica(database_url, **options) as relay, Receiver() as slow:
        slow.answer = drip
        acme = await relay.tenant("acme")
        await slow.register(acme)
        await outbox.emit(500)
        await eventually(lambda: len(slow.calls) >= MAX_CALLS_PER_WEBHOOK)
        await receiver.register(acme)
        await receiver.has_accepted(await outbox.emit())
        assert len(slow.calls) == MAX_CALLS_PER_WEBHOOK


async def test_a_full_replica_gives_each_webhook_a_turn(outbox, relay, receiver, monkeypatch):
    monkeypatch.setattr(relay_module, "MAX_HELD_WEBHOOKS", 1)
    monkeypatch.setattr(relay_module, "TURN_SECONDS", 0.1)
    busy, quiet = await relay.tenant("acme"), await relay.tenant("quiet")
    async with Receiver() as flooded:
        await flooded.register(busy)
        await receiver.register(quiet)
        flood = await outbox.emit(2 * FAN_OUT_EVENTS)
        await eventually(lambda: flooded.calls)
        await receiver.has_accepted(await outbox.emit(tenant="quiet"))
        assert len(flooded.calls) < len(flood)


async def test_one_tenants_refused_events_do_not_rest_an_operators_webhook(outbox, relay, receiver):
    async def refuse_acme(_, event):
        return 500 if event["data"]["tenant"] == "acme" else 204

    receiver.answer = refuse_acme
    await relay.tenant("other")
    await receiver.register(relay.admin, ADMIN)
    refused = await outbox.emit(10 * DOWN_AFTER_FAILURES)
    await eventually(lambda: len(receiver.calls) >= len(refused))
    await eventually(lambda: relay.sql("SELECT FROM webhooks WHERE holder IS NULL"))
    assert not await relay.sql("SELECT FROM webhooks WHERE failures_in_a_row > 0")
    await receiver.has_accepted(await outbox.emit(tenant="other"))


async def test_registering_waits_for_events_that_the_webhook_will_not_get(outbox, relay, receiver):
    async with outbox.uncommitted():
        await outbox.emit()
        registering = asyncio.create_task(receiver.register(relay.admin, ADMIN))
        await eventually(lambda: relay.sql("SELECT FROM webhooks"))
        await eventually(lambda: relay.state.events.horizon._unsettled)
        assert not registering.done()
    assert (await registering)["secret"]


@pytest.mark.parametrize(("is_operators", "status"), [(True, 503), (False, 500)])
async def test_a_receiver_that_is_down_is_called_in_bursts(outbox, relay, receiver, is_operators, status):
    receiver.answer = always(status)
    await receiver.register(*((relay.admin, ADMIN) if is_operators else (await relay.tenant("acme"),)))
    ids = await outbox.emit(300)
    resting = "SELECT FROM webhooks WHERE holder IS NULL AND held_until > now() AND failures_in_a_row >= $1"
    await eventually(lambda: relay.sql(resting, DOWN_AFTER_FAILURES))
    assert len(receiver.calls) < len(ids)
    receiver.answer = always(200)
    await receiver.has_accepted(ids)


async def test_a_deleted_webhook_is_called_no_more(outbox, relay, receiver):
    async with Receiver() as deleted:
        deleted.answer = always(500)
        webhook = await deleted.register(relay.admin, ADMIN)
        await receiver.register(relay.admin, ADMIN)
        before = await outbox.emit()
        await eventually(lambda: deleted.calls)
        assert (await relay.admin.delete(f"{ADMIN}/{webhook['id']}")).status_code == 204
        await receiver.has_accepted(await outbox.emit(types=LIFE))
        assert {call.event["id"] for call in deleted.calls} == set(before)
        await eventually(lambda: relay.sql("SELECT FROM webhooks HAVING count(due_at) = 0"))


async def test_one_bad_event_stops_no_other(outbox, relay, receiver, monkeypatch):
    def encode(event, real=caller.encode_event):
        return real(event) if event.tenant == "acme" else 1 / 0

    monkeypatch.setattr(caller, "encode_event", encode)
    await relay.tenant("cursed")
    webhook = await receiver.register(relay.admin, ADMIN)
    await outbox.emit(tenant="cursed")
    await receiver.has_accepted(await outbox.emit())
    [failure] = await eventually(lambda: failures(relay.admin, webhook))
    assert "fault in Fairshare" in failure["error"]


async def test_delivery_goes_on_after_every_connection_is_cut(outbox, relay, receiver):
    async def cut_once(_request, _event):
        receiver.answer = always(200)
        async with relay.database.session() as connection:
            await connection.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
                " WHERE datname = current_database() AND pid <> pg_backend_pid()"
            )
        return 200

    receiver.answer, receiver.url = cut_once, receiver.url.replace("127.0.0.1", "localhost")
    await receiver.register(relay.admin, ADMIN)
    await receiver.has_accepted(await outbox.emit(50, LIFE))
    assert [list(events.values()) for events in receiver.first_arrivals().values()] == [LIFE] * 50
