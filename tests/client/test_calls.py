"""The client against a healthy system."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import islice
from uuid import uuid4

import pytest

from fairshare import client as fairshare
from fairshare.client import AsyncClient, BatchEvent, Client, NewJob, State
from tests.client.stage import LATER
from tests.support.posts import Recorder
from tests.support.waiting import wait_until


def test_a_job_goes_from_submit_to_invoice(client):
    job = client.wait(client.submit("echo", {"n": 1}, labels={"order": "7"}).id)

    assert (job.state, job.result, job.labels) == (State.COMPLETED, {"n": 1}, {"order": "7"})
    assert client.logs(job.id) == b"echoed\n"
    assert [attempt.exit_code for attempt in client.list_attempts(job.id)] == [0]
    assert client.explain(job.id).reason == "ended"
    [row] = client.usage(start=job.created_at.date(), group_by=["type"], outcomes=["completed"])
    assert (row.type, row.attempts, row.day) == ("echo", 1, None)
    assert client.usage_csv(group_by=["type"]).startswith(
        b"type,attempts,cpu_seconds,slot_seconds\r\necho,1,"
    )


async def test_the_async_client_runs_calls_side_by_side(stage, key):
    async with AsyncClient(stage.url, key) as client:
        jobs = await asyncio.gather(*(client.submit("echo", n) for n in range(5)))
        ended = await asyncio.gather(*(client.wait(job.id) for job in jobs))

        assert [job.result for job in ended] == [0, 1, 2, 3, 4]
        assert {job.id async for job in client.list_jobs()} == {job.id for job in jobs}
        assert [chunk async for chunk in client.follow_logs(jobs[0].id)] == [b"echoed\n"]


async def test_the_blocking_client_works_inside_an_event_loop_and_across_threads(client):
    with ThreadPoolExecutor(8) as threads:
        jobs = list(threads.map(lambda n: client.submit("echo", n, run_at=LATER), range(16)))

    assert [job.payload for job in jobs] == list(range(16))
    assert len(list(client.list_jobs())) == 16


def test_every_digit_survives_two_trips(client):
    digits = ["9007199254740993", "18446744073709551617", "1", "1.10", "0.1234567890123456789012", "1E+999"]
    digits.append("9" * 5_000)

    first = client.wait(client.submit("echo", [*map(Decimal, digits), "x\0y"]).id)
    second = client.wait(client.submit("echo", first.result).id)

    assert [str(value) for value in second.result] == [*digits, "x\0y"]
    assert second.result[3] * 2 == 2.2


@pytest.mark.parametrize(
    "payload",
    [{"x": [float("nan")]}, float("inf"), object(), "\ud800"],
    ids=lambda value: type(value).__name__,
)
def test_what_json_cannot_hold_is_refused_and_not_changed(client, payload):
    with pytest.raises(fairshare.InvalidError, match="cannot send this as JSON"):
        client.submit("echo", payload)
    with pytest.raises(fairshare.InvalidError, match="cannot send this as JSON"):
        client.submit_batch([NewJob("echo", payload)])


def test_lists_page_and_filter(client):
    batch = client.submit_batch(
        NewJob("echo", n, run_at=LATER, labels={"odd": f"{n % 2}"}) for n in range(250)
    )

    assert [job.id for job in client.list_jobs(batch=batch.id)] == batch.job_ids[::-1]
    assert len(list(client.list_jobs(limit=130, state="queued"))) == 130
    assert {job.payload % 2 for job in client.list_jobs(labels={"odd": "1"})} == {1}
    assert not list(client.list_jobs(created_after=datetime.now(UTC) + timedelta(hours=1)))
    with pytest.raises(fairshare.WaitTimeoutError):
        client.wait_batch(batch.id, timeout_seconds=0.1)
    assert client.cancel_jobs(labels={"odd": "1"}).count == 125
    assert client.cancel_jobs().count == 125
    assert client.wait_batch(batch.id).counts["cancelled"] == 250


def test_wait_times_out_and_leaves_the_job_alone(client):
    job = client.submit("echo", run_at=LATER)

    with pytest.raises(TimeoutError, match="still queued"):
        client.wait(job.id, timeout_seconds=0.1)
    assert client.cancel(job.id).state is State.CANCELLED
    assert client.wait(client.retry(job.id).id).retry_of == job.id


def test_errors_have_types(stage, client):
    done = client.wait(client.submit("echo", 1, idempotency_key="once").id)

    for error, call in [
        (fairshare.InvalidError, lambda: client.submit("ech")),
        (fairshare.InvalidError, lambda: client.submit("echo", 2, idempotency_key="once")),
        (fairshare.InvalidError, lambda: client.submit("echo", idempotency_key="a\r\nX-Other: b")),
        (fairshare.InvalidError, lambda: list(client.list_jobs(created_after=LATER.replace(tzinfo=None)))),
        (fairshare.InvalidError, lambda: client.for_tenant("")),
        (fairshare.TooLargeError, lambda: client.submit("echo", "x" * 300_000)),
        (fairshare.ConflictError, lambda: client.cancel(done.id)),
        (fairshare.NotFoundError, lambda: client.get_job(f"{done.id}/../{done.id}")),
        (fairshare.NotFoundError, lambda: client.get_job(f"{done.id}?wait=1")),
        (fairshare.NotFoundError, lambda: client.get_job("")),
        (fairshare.ForbiddenError, lambda: client.admin.list_workers()),
        (fairshare.UnauthorizedError, lambda: Client(stage.url, "wrong").get_job(done.id)),
        (fairshare.SetupError, lambda: Client(stage.url.replace("http", "https"), "key").get_job(done.id)),
        (fairshare.SetupError, lambda: Client("localhost:8080", "key")),
    ]:
        with pytest.raises(error):
            call()


def test_one_app_key_acts_for_many_tenants(stage, admin):
    with Client(stage.url, admin.create_app_key().key) as app:
        jobs = {}
        for name in ("ash", "birch"):
            app.admin.put_tenant(name, tier="free")
            jobs[name] = app.for_tenant(name).submit("echo", run_at=LATER)

        assert {name: job.tenant for name, job in jobs.items()} == {"ash": "ash", "birch": "birch"}
        with pytest.raises(fairshare.NotFoundError):
            app.for_tenant("ash").get_job(jobs["birch"].id)
    assert admin.cancel(jobs["birch"].id).state is State.CANCELLED


def test_following_a_log_runs_through_retries(client, tmp_path):
    job = client.submit("gate", str(tmp_path / "open"))
    chunks = client.follow_logs(job.id)
    assert next(chunks) == b"before\n"

    (tmp_path / "open").write_text("fail")

    assert b"".join(chunks) == b"after\n\n[fairshare: attempt 2]\nbefore\nafter\n"
    assert b"".join(client.follow_logs(job.id, attempt=1)) == b"before\nafter\n"


def test_following_a_job_that_never_ran_ends(client):
    job = client.cancel(client.submit("echo", run_at=LATER).id)

    assert list(client.follow_logs(job.id)) == []


def test_events_have_types_and_exact_results(client):
    batch = client.submit_batch([NewJob("echo", 2**64 + 1)])

    job, end = islice(client.events(after=0, types=["job.completed", "batch.completed"]), 2)

    assert (job.data.id, job.data.result, job.data.done) == (batch.job_ids[0], 2**64 + 1, True)
    assert isinstance(end, BatchEvent)
    assert (end.data.id, end.data.total) == (batch.id, 1)


@pytest.fixture
def receiver():
    with Recorder() as recorder:
        yield recorder


def first_call(receiver):
    post = wait_until(lambda: receiver.posts)[0]
    return post.body, post.headers


def test_a_webhook_verifies_only_as_it_was_sent(admin, client, receiver):
    webhook = admin.create_webhook(receiver.url, event_types=["job.completed"])
    job = client.submit("echo", 1)
    body, headers = first_call(receiver)
    admin.delete_webhook(webhook.id)

    assert fairshare.verify_webhook(body, headers, webhook.secret).data.id == job.id
    for forged in [(body + b" ", headers), (body, {}), (body, {**headers, "webhook-signature": "v1,\udcff"})]:
        with pytest.raises(fairshare.SignatureError):
            fairshare.verify_webhook(*forged, webhook.secret)
    assert webhook.secret not in repr(webhook)


def test_a_prepare_call_verifies(admin, client, receiver):
    admin.put_job_type("prepared", image="none", command=["true"], prepare_url=receiver.url)
    job = client.submit("prepared", {"file": 7})

    asked = fairshare.verify_prepare_call(*first_call(receiver), admin.get_prepare_secret())

    assert (asked.id, asked.attempt, asked.payload) == (job.id, 1, {"file": 7})


@pytest.mark.parametrize("empty", [{"batch": None}, {"labels": {}}, {"state": [], "type": "echo"}])
def test_an_empty_filter_does_not_widen_a_bulk_call(client, empty):
    job = client.submit("echo", run_at=LATER)

    for call in (client.cancel_jobs, client.retry_jobs):
        with pytest.raises(fairshare.InvalidError, match="leave it out"):
            call(**empty)

    assert client.get_job(job.id).state is State.QUEUED


def test_a_back_ends_own_ids_serve_as_tenants_and_keys(admin):
    customer, order = uuid4().int, uuid4()
    admin.put_tenant(customer, tier="free")

    first, again = (
        admin.for_tenant(customer).submit("echo", run_at=LATER, idempotency_key=order) for _ in range(2)
    )

    assert (first.id, first.tenant) == (again.id, str(customer))
