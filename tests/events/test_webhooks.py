"""Registration and retention. The relay is off, so none of these URLs is called."""

import asyncio

import pytest

from fairshare.store.deliveries import fan_out, outbox_lag_seconds, prune_deliveries, relay_round
from fairshare.store.outbox import prune_events
from fairshare.store.webhooks import MAX_WEBHOOKS

HOOK = {"url": "https://hooks.test/a?b=c"}
DAY_SECONDS = 86_400


async def prune(api, function, retention_days=1, limit=100):
    async with api.database.transaction() as connection:
        return await function(connection, retention_days * DAY_SECONDS, limit)


async def owe(api, event_id):
    async with api.database.connection() as connection, relay_round(connection):
        await fan_out(connection, event_id)


async def test_the_secret_is_shown_once(acme):
    reply = await acme.post("/v1/webhooks", json=HOOK | {"event_types": ["job.failed", "job.failed"]})
    created = reply.json()
    assert (reply.status_code, created["url"], created["event_types"]) == (201, HOOK["url"], ["job.failed"])
    assert created.pop("secret").startswith("whsec_")
    assert (await acme.get("/v1/webhooks")).json() == {"items": [created]}
    assert (await acme.delete(f"/v1/webhooks/{created['id']}")).status_code == 204
    assert (await acme.delete(f"/v1/webhooks/{created['id']}")).status_code == 404
    assert (await acme.get("/v1/webhooks")).json() == {"items": []}


async def test_a_repeated_registration_gives_the_same_webhook(api, acme):
    def register(client, body=HOOK):
        return client.post("/v1/webhooks", json=body, headers={"Idempotency-Key": "k"})

    replies = await asyncio.gather(*(register(acme) for _ in range(3)))
    assert sorted(reply.status_code for reply in replies) == [200, 200, 201]
    assert len({reply.text for reply in replies}) == 1
    assert (await register(acme, {"url": "https://hooks.test/other"})).json()["code"] == "key_reused"
    assert (await register(await api.tenant("other"))).status_code == 201


async def test_a_webhook_is_its_owners_alone(api, acme):
    other = await api.tenant("other")
    mine = (await acme.post("/v1/webhooks", json=HOOK)).json()["id"]
    operators = (await api.admin.post("/v1/admin/webhooks", json=HOOK)).json()["id"]
    for path in (f"/v1/webhooks/{mine}", f"/v1/webhooks/{operators}"):
        replies = [
            await other.get(f"{path}/failures"),
            await other.post(f"{path}/redeliver"),
            await other.delete(path),
        ]
        assert [reply.status_code for reply in replies] == [404] * 3
    assert (await other.get("/v1/webhooks")).json() == {"items": []}
    assert (await acme.post("/v1/admin/webhooks", json=HOOK)).status_code == 403


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"url": "http://localhost:8080"}, "public address"),
        ({"url": "https://hooks.test/x\0y"}, "control characters"),
        (HOOK | {"event_types": ["job.done"]}, "job.completed"),
        (HOOK | {"events": []}, "did you mean 'event_types'"),
    ],
)
async def test_a_bad_registration_names_the_cause(acme, body, cause):
    reply = await acme.post("/v1/webhooks", json=body)
    assert reply.status_code == 422 and cause in reply.json()["detail"]


async def test_the_limit_holds_for_registrations_at_once(acme):
    replies = await asyncio.gather(*(acme.post("/v1/webhooks", json=HOOK) for _ in range(MAX_WEBHOOKS + 3)))
    assert sorted(reply.status_code for reply in replies) == [201] * MAX_WEBHOOKS + [409] * 3


async def test_erasing_a_tenant_erases_its_webhooks(api, acme):
    await acme.post("/v1/webhooks", json=HOOK)
    (await api.admin.delete("/v1/admin/tenants/acme")).raise_for_status()
    assert not await api.sql("SELECT FROM webhooks WHERE url <> '' OR secret <> ''")


async def test_retention_takes_old_events_in_bounded_steps(api, outbox):
    await outbox.emit(5, age_days=2)
    young = await outbox.emit(2)
    assert [await prune(api, prune_events, limit=3) for _ in range(3)] == [3, 2, 0]
    assert [row["id"] for row in await api.sql("SELECT id FROM events ORDER BY id")] == young


async def test_retention_keeps_an_event_while_it_is_owed(api, acme, outbox):
    await outbox.emit(age_days=9)
    await acme.post("/v1/webhooks", json=HOOK)
    await outbox.emit(2, age_days=5)
    [last] = await outbox.emit(age_days=2)
    assert await prune(api, prune_events) == 1
    await owe(api, last)
    assert await prune(api, prune_events) == 0
    assert await prune(api, prune_deliveries) == 2
    assert await prune(api, prune_events) == 2


async def test_a_deleted_webhook_is_removed_in_bounded_steps(api, acme, outbox):
    webhook = (await acme.post("/v1/webhooks", json=HOOK)).json()
    await owe(api, max(await outbox.emit(5)))
    await acme.delete(f"/v1/webhooks/{webhook['id']}")
    assert [await prune(api, prune_deliveries, limit=3) for _ in range(3)] == [3, 2, 0]
    assert not await api.sql("SELECT FROM webhooks")


async def test_lag_is_the_age_of_what_the_relay_has_not_reached(api, acme, outbox):
    async def lag_days():
        async with api.database.connection() as connection:
            return round(await outbox_lag_seconds(connection) / DAY_SECONDS)

    await outbox.emit(age_days=9)
    assert await lag_days() == 0
    await acme.post("/v1/webhooks", json=HOOK)
    [event_id] = await outbox.emit(age_days=2)
    assert await lag_days() == 2
    await owe(api, event_id)
    assert await lag_days() == 0
    await api.sql(
        "UPDATE webhooks SET due_at = due_at - interval '1 day', held_until = due_at - interval '1 day'"
    )
    assert await lag_days() == 1
