"""The client through lost replies, refusals and restarts."""

import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest

from fairshare import client as fairshare
from fairshare.client import AsyncClient, Client, NewJob, State
from fairshare.dev.process import free_port
from tests.client.proxy import Cut, answer
from tests.client.stage import LATER
from tests.support.waiting import wait_until


@pytest.fixture
def shaky(proxy, key):
    with Client(proxy.url, key) as client:
        yield client


def test_lost_replies_and_gateway_errors_make_one_job(shaky, proxy, client):
    proxy.faults += [Cut(), answer(502), Cut(200), answer(503)]

    job = shaky.submit("echo")

    assert proxy.requests == ["POST /v1/jobs"] * 5
    assert [each.id for each in client.list_jobs()] == [job.id]


async def test_the_async_client_retries_too(proxy, key, client):
    proxy.faults += [Cut(), answer(504)]

    async with AsyncClient(proxy.url, key) as shaky:
        batch = await shaky.submit_batch([NewJob("echo")] * 2)

    assert sorted(job.id for job in client.list_jobs()) == batch.job_ids


def test_other_calls_whose_reply_is_lost_act_once(shaky, proxy, client):
    job, _ = (client.cancel(client.submit("echo", run_at=LATER).id) for _ in range(2))
    proxy.faults += [Cut(), None] * 3

    shaky.retry(job.id)
    shaky.retry_jobs(state="cancelled")
    assert len(list(client.list_jobs())) == 4

    shaky.erase(job.id)
    with pytest.raises(fairshare.NotFoundError):
        client.erase(job.id)


def test_a_failed_try_does_not_hide_that_there_was_nothing_to_remove(stage, shaky, proxy, tenant):
    unknown = str(uuid.uuid4())
    proxy.faults += [answer(429), None, Cut(), None]

    with pytest.raises(fairshare.NotFoundError):
        shaky.erase(unknown)
    with fairshare.Admin(proxy.url, stage.admin_token) as admin, pytest.raises(fairshare.NotFoundError):
        admin.revoke_key(tenant, unknown)


def test_a_webhook_whose_reply_is_lost_is_made_once(stage, proxy, admin):
    proxy.faults += [Cut()]

    with fairshare.Admin(proxy.url, stage.admin_token) as shaky:
        webhook = shaky.create_webhook(f"{stage.url}/healthz", event_types=["job.timed_out"])

    assert [each.id for each in admin.list_webhooks()] == [webhook.id]
    admin.delete_webhook(webhook.id)


def test_an_outage_does_not_keep_a_wait_past_its_timeout(shaky, proxy, client):
    job = client.submit("echo", run_at=LATER)
    proxy.faults += [answer(503, "Retry-After: 5")]

    with pytest.raises(fairshare.UnavailableError):
        shaky.wait(job.id, timeout_seconds=1)


def test_retry_after_is_obeyed_unless_it_passes_the_deadline(shaky, proxy):
    proxy.faults += [answer(429, "Retry-After: 1"), None, answer(429, "Retry-After: 3600")]
    began = time.monotonic()

    shaky.submit("echo")
    assert time.monotonic() - began >= 1

    with pytest.raises(fairshare.RateLimitedError) as refusal:
        shaky.submit("echo")
    assert refusal.value.retry_after_seconds == 3_600


@pytest.mark.parametrize("status", [200, 302, 400, 404, 500])
def test_other_replies_are_not_retried(shaky, proxy, status):
    proxy.faults += [answer(status)]

    with pytest.raises(fairshare.ApiError, match=proxy.url):
        shaky.submit("echo")
    assert len(proxy.requests) == 1


def test_a_full_queue_is_waited_out(admin, tenant, client):
    admin.update_tenant(tenant, max_queued=1)
    blocker = client.submit("echo", run_at=LATER)
    with pytest.raises(fairshare.QueueFullError):
        client.with_retry_seconds(0).submit("echo")
    with pytest.raises(fairshare.TooLargeError, match="can never fit"):
        client.submit_batch([NewJob("echo")] * 2)

    threading.Timer(0.3, client.cancel, [blocker.id]).start()

    assert client.submit("echo").id != blocker.id


def test_giving_up_names_the_key_with_which_to_go_on(shaky, proxy, client):
    proxy.faults += [Cut()]
    with pytest.raises(fairshare.UnavailableError) as failure:
        shaky.with_retry_seconds(0).submit("echo")

    job = client.submit("echo", idempotency_key=failure.value.idempotency_key)

    assert [each.id for each in client.list_jobs()] == [job.id]


def test_an_unreachable_api_is_named_without_the_secrets():
    port = free_port()
    with (
        Client(f"http://me:secret@127.0.0.1:{port}", "secret", retry_seconds=0.2) as client,
        pytest.raises(fairshare.UnavailableError, match=f"cannot reach http://127.0.0.1:{port}: "),
    ):
        client.submit("echo")


def test_events_resume_with_no_gap_or_repeat(shaky, proxy, client):
    batch = client.submit_batch([NewJob("echo", run_at=LATER)] * 30)
    proxy.faults += [Cut(size) for size in (10, 700, 1_111, 1_500, 2_345)]

    events = list(islice(shaky.events(after=0), 30))

    assert sorted(event.data.id for event in events) == batch.job_ids
    assert len(proxy.requests) == 6


def test_a_rolling_restart_fails_no_call(stage, client, tmp_path):
    # With one dispatcher, leases must outlast its start on a loaded machine.
    stage.apply({"scheduler": {"self_kill_after_seconds": 100, "lease_timeout_seconds": 120}})
    stage.agents[0].restart()
    gated = client.submit("gate", str(tmp_path / "open"))
    log, events = client.follow_logs(gated.id), client.events(after=0, types=["job.completed"])
    assert next(log) == b"before\n"
    restarted, job_ids = threading.Event(), []

    def work():
        while not restarted.wait(0.1):
            job = client.wait(client.submit("echo", 7).id)
            assert job.result == 7
            job_ids.append(job.id)

    def watch():
        seen = []
        while gated.id not in seen:
            seen.append(next(events).data.id)
        return seen

    with ThreadPoolExecutor(4) as threads:
        try:
            worker, watcher = threads.submit(work), threads.submit(watch)
            rest, waiter = threads.submit(b"".join, log), threads.submit(client.wait, gated.id)
            wait_until(lambda: job_ids)
            for service in (stage.apis[0], stage.dispatchers[0], stage.reapers[0]):
                service.restart()
            restarted.set()
            worker.result()
        finally:
            restarted.set()
            (tmp_path / "open").touch()

    assert (waiter.result().state, waiter.result().attempt) == (State.COMPLETED, 1)
    assert rest.result() == b"after\n"
    assert watcher.result() == [*job_ids, gated.id]
    assert len(list(client.list_jobs())) == len(job_ids) + 1
