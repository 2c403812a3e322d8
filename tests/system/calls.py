"""The few REST calls that these tests make, as the operator acting for a tenant."""

from datetime import datetime

from tests.support.waiting import wait_until


def call(system, method, path, tenant="acme", **options):
    headers = {"Fairshare-Tenant": tenant, **options.pop("headers", {})}
    reply = system.request(method, path, headers=headers, **options)
    assert reply.is_success, reply.text
    return reply.json()


def submit(system, type, tenant="acme", **fields):
    return call(system, "POST", "/v1/jobs", tenant, json={"type": type, **fields})


def read(system, job, part=""):
    return call(system, "GET", f"/v1/jobs/{job['id']}{part}", job["tenant"])


def comes_to(system, job, *states):
    def reached():
        found = read(system, job)
        assert found["state"] in states, found
        return found

    return wait_until(reached)


def ended(system, job):
    return comes_to(system, job, "completed", "failed", "cancelled", "timed_out")


def attempts(system, job):
    return read(system, job, "/attempts")["items"]


def outcomes(system, job):
    return [attempt["outcome"] for attempt in attempts(system, job)]


def seconds_between(earlier, later):
    return (datetime.fromisoformat(later) - datetime.fromisoformat(earlier)).total_seconds()


def shell(script, image="none", **settings):
    return {"image": image, "command": ["sh", "-c", script], **settings}
