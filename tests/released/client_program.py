"""A user's program, which the tests run with a released client. It reads all that the API holds."""

import itertools
import json

from fairshare.client import Admin, Client, NewJob, NotFoundError

with Client() as client, Admin() as admin:
    job = client.wait(client.submit("echo", {"n": 2**70}, labels={"a": "b"}, idempotency_key="k").id)
    assert job.result == {"n": 2**70}
    assert b"".join(client.follow_logs(job.id)) == client.logs(job.id) == "héllo\n".encode()
    assert client.wait(client.retry(job.id).id).retry_of == job.id
    assert client.wait_batch(client.submit_batch([NewJob("echo"), NewJob("fail")]).id).finished_at
    assert client.cancel(client.submit("hold", "/nowhere").id).id
    client.erase(job.id)
    try:
        client.get_job(job.id)
        raise AssertionError("the job was not erased")
    except NotFoundError:
        pass

    webhook = admin.create_webhook("http://127.0.0.1:1/hook", event_types=["batch.completed"])
    assert [each.id for each in admin.list_webhooks()] == [webhook.id]
    admin.delete_webhook(webhook.id)
    admin.put_tenant("other", tier="free")
    admin.revoke_key("other", admin.create_key("other").id)
    assert admin.update_tenant("other", paused=True) in list(admin.list_tenants())
    assert admin.put_job_type("own", image="unused", command=["true"]).command == ["true"]
    assert admin.resume_worker(admin.drain_worker(admin.list_workers()[0].id).id).state == "connected"
    assert admin.get_overview().groups and client.usage() and admin.usage_csv()

    last = client.submit("echo").id
    events = list(itertools.takewhile(lambda event: event.data.id != last, client.events(after=0)))
    types = [admin.update_job_type(offer.name, max_attempts=5) for offer in client.list_job_types()]
    assert all(each in admin.list_job_types() for each in types)
    jobs = {
        job.id: {
            "state": job.state,
            "error": job.error,
            "outcomes": [attempt.outcome for attempt in client.list_attempts(job.id)],
            "explanation": client.explain(job.id).message,
            "events": [event.type for event in events if event.data.id == job.id],
        }
        for job in client.list_jobs()
    }
    print(json.dumps({"jobs": jobs, "commands": {each.name: each.command for each in types}}))
