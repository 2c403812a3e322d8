"""Two replicas of each service, scraped by a real Prometheus and traced to an OTLP receiver.

The tests share the system. Those that run jobs come first, since `loaded` leaves every slot busy.
"""

import json
import math
import re
import secrets
import signal
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from tests.monitoring import watched
from tests.monitoring.receivers import Receiver, scraping
from tests.monitoring.watched import samples, status, total, with_metrics
from tests.support.databases import new_database, sql
from tests.support.systems import bare_system
from tests.support.waiting import wait_until
from tests.system.calls import attempts, call, comes_to, ended, shell, submit

SECRET = "not-for-spans-or-logs"
FUTURE = (datetime.now(UTC) + timedelta(days=1)).isoformat()
TENANTS = {"acme": {"tier": "gold"}, "globex": {"tier": "silver"}, "capped": {"tier": "free"}}


@pytest.fixture(scope="module")
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture(scope="module")
def system(tmp_path_factory, postgres_url, template_url, receiver):
    with (
        new_database(postgres_url, template_url) as url,
        bare_system(tmp_path_factory.mktemp("watched"), url) as system,
    ):
        system.env |= {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url, "OTEL_BSP_SCHEDULE_DELAY": "100"}
        system.apply({"job_types": job_types(receiver), "tenants": TENANTS})
        for _ in range(2):
            system.add_api(env=with_metrics())
            system.add_dispatcher(env=with_metrics())
            system.add_reaper(env=with_metrics(FAIRSHARE_REAPER_INTERVAL_SECONDS="0.2"))
        for _ in range(2):
            system.add_agent("sm=2", "process", env=with_metrics(TOKEN=SECRET))
        system.wait_until_ready()
        hook = {"url": f"{receiver.url}/hook", "event_types": ["job.completed"]}
        system.request("POST", "/v1/admin/webhooks", json=hook).raise_for_status()
        yield system


@pytest.fixture(scope="module")
def prometheus(system, tmp_path_factory):
    with scraping(system.services, tmp_path_factory.mktemp("prometheus")) as prometheus:
        yield prometheus


def job_types(receiver):
    troubled = f"""
        echo "$TRACEPARENT"
        case $FAIRSHARE_ATTEMPT in 1) echo {SECRET}; exit 1;; 2) sleep 100;; esac
    """
    return {
        "quick": shell('echo "$TRACEPARENT"'),
        "long": shell("sleep 600"),
        "troubled": shell(
            troubled,
            prepare_url=f"{receiver.url}/prepare",
            secret_env=["TOKEN"],
            retry_backoff_seconds=0,
            max_attempts=10,
        ),
    }


def printed_context(system, job, attempt):
    path = f"/v1/jobs/{job['id']}/logs?attempt={attempt}"
    return system.request("GET", path, headers={"Fairshare-Tenant": "acme"}).text.partition("\n")[0]


def submit_within(system, traceparent, type):
    body = {"type": type, "payload": {"password": SECRET}, "labels": {"note": SECRET}}
    return call(system, "POST", "/v1/jobs", headers={"traceparent": traceparent}, json=body)


def log_lines(services):
    """But for gRPC's own, which are plain text."""
    return [json.loads(line) for service in services for line in re.findall(r"(?m)^\{.*", service.output())]


def fail_then_lose_a_lease_then_complete(system, traceparent):
    job = submit_within(system, traceparent, "troubled")
    wait_until(lambda: len(attempts(system, job)) > 1 and printed_context(system, job, 2))
    [name] = sql(
        system.database_url, "SELECT name FROM agents a, slots WHERE a.id = agent_id AND attempt = 2"
    )
    [holder] = [agent for agent in system.agents if name.endswith(agent.name)]
    holder.send_signal(signal.SIGSTOP)
    try:
        return comes_to(system, job, "completed")
    finally:
        holder.send_signal(signal.SIGCONT)


def test_one_connected_trace_follows_a_job_through_every_service(system, receiver):
    trace, caller = secrets.token_hex(16), secrets.token_hex(8)
    job = fail_then_lose_a_lease_then_complete(system, f"00-{trace}-{caller}-01")
    assert [attempt["outcome"] for attempt in attempts(system, job)] == ["failed", "lost", "completed"]

    def whole_trace():
        spans = {span.id: span for span in receiver.spans() if span.trace == trace}
        names = {caller: "caller"} | {span.id: span.name for span in spans.values()}
        assert Counter((names.get(s.parent), s.name, s.service) for s in spans.values()) == {
            ("caller", "submit", "api"): 1,
            ("submit", "queue", "dispatcher"): 3,
            ("submit", "attempt", "dispatcher"): 2,
            ("submit", "attempt", "reaper"): 1,
            ("attempt", "dispatch", "dispatcher"): 3,
            ("attempt", "prepare", "agent"): 3,
            ("attempt", "run", "agent"): 3,
            ("submit", "webhook", "api"): 1,
        }
        return spans

    spans = wait_until(whole_trace)
    by_name = {(span.name, span.attributes.get("attempt")): span for span in spans.values()}
    assert {span.attributes["job"] for span in spans.values()} == {job["id"]}

    def context_of(name, attempt):
        return f"00-{trace}-{by_name[name, attempt].id}-01"

    for number, prepare in enumerate(receiver.calls("/prepare", job), 1):
        assert prepare.headers["traceparent"] == context_of("prepare", number)
        assert printed_context(system, job, number) == context_of("run", number)
        assert by_name["run", number].parent == by_name["attempt", number].id
        assert by_name["attempt", number].failed == (number < 3)
        assert by_name["queue", number].end_ns == by_name["attempt", number].start_ns
    assert [hook.headers["traceparent"] for hook in receiver.calls("/hook", job)] == [
        context_of("webhook", 3)
    ]

    about_job = [line for line in log_lines(system.services) if line.get("job") == job["id"]]
    assert {line["trace"] for line in about_job} == {trace}
    assert {(line["service"], line["attempt"]) for line in about_job} == {
        *(("agent", 1), ("agent", 2), ("agent", 3), ("dispatcher", 1), ("reaper", 2))
    }
    assert SECRET.encode() not in b"".join(receiver.exports())
    assert not any(SECRET in service.output() for service in system.services)


def test_the_callers_choice_not_to_sample_is_followed_and_no_header_starts_a_trace(system, receiver):
    unsampled = f"00-{secrets.token_hex(16)}-{secrets.token_hex(8)}-00"
    quiet = ended(system, submit_within(system, unsampled, "quick"))
    assert printed_context(system, quiet, 1) == unsampled
    assert wait_until(lambda: receiver.calls("/hook", quiet))[0].headers["traceparent"] == unsampled

    job = ended(system, submit(system, "quick"))
    trace = printed_context(system, job, 1).split("-")[1]
    wait_until(lambda: len([span for span in receiver.spans() if span.trace == trace]) == 7)
    assert [span.name for span in receiver.spans() if span.trace == trace and not span.parent] == ["submit"]
    assert not any(span.trace in unsampled for span in receiver.spans())


@pytest.fixture(scope="module")
def loaded(system, prometheus):
    """After a burst of short jobs, four long ones fill the slots and 28 are queued."""

    def batch(tenant, type, count, **fields):
        return call(system, "POST", "/v1/batches", tenant, json={"jobs": [{"type": type, **fields}] * count})

    batch("acme", "quick", 1)
    wait_until(lambda: prometheus.values("sum(fairshare_ready)") == [8])
    for tenant in TENANTS:
        batch(tenant, "quick", 10)
        submit(system, "quick", tenant)
    wait_until(lambda: sql(system.database_url, "SELECT bool_and(finished_at IS NOT NULL) FROM jobs")[0])
    call(system, "POST", f"/v1/jobs/{submit(system, 'quick', run_at=FUTURE)['id']}/cancel")
    for tenant, count in (("capped", 20), ("acme", 7)):
        for job_id in batch(tenant, "long", count)["job_ids"][:2]:
            comes_to(system, {"id": job_id, "tenant": tenant}, "running")
    batch("globex", "long", 3)
    batch("globex", "quick", 2, run_at=FUTURE)


def test_every_dashboard_query_returns_data(loaded, prometheus):
    def answered():
        empty = [
            name
            for name, query in watched.dashboard_queries().items()
            if not any(map(math.isfinite, prometheus.values(query.replace("$__rate_interval", "5m"))))
        ]
        assert empty == []
        return True

    wait_until(answered, poll_seconds=0.5)


def test_replicas_do_not_double_count(loaded, system, prometheus):
    stats = {
        re.split("[ /]", name, maxsplit=2)[2]: query for name, query in watched.dashboard_queries().items()
    }
    stored = {
        "jobs_submitted_total": "SELECT count(*) FROM jobs",
        "jobs_finished_total": "SELECT count(finished_at) FROM jobs",
        "attempts_total": "SELECT count(*) FROM attempts",
        "wait_seconds_count": "SELECT sum(attempt) FROM jobs",
        "leases_lost_total": "SELECT count(*) FROM attempts WHERE outcome = 'lost'",
        "cpu_seconds_total": "SELECT sum(cpu_ms)::float / 1000 FROM usage_totals",
    }

    def agree():
        assert prometheus.values("count(fairshare_runnable_jobs{size='sm'})") == [2]
        shown = {
            "Busy slots": 4,
            "Idle slots": 0,
            "Runnable jobs": 8,
            "Queued jobs": 28,
            "Waiting tenants": 2,
        }
        assert {title: prometheus.values(stats[f"{title}/A"]) for title in shown} == {
            title: [value] for title, value in shown.items()
        }
        counted = {name: sum(prometheus.values(f"sum(fairshare_{name})")) for name in stored}
        assert counted == pytest.approx(
            dict(zip(stored, sql(system.database_url, *stored.values()), strict=True))
        )
        return True

    wait_until(agree, poll_seconds=0.5)


def test_the_rules_run_on_metrics_that_exist_and_the_manual_lists_them_all(loaded, system, prometheus):
    def evaluated():
        rules = [rule for group in prometheus.get("rules")["groups"] for rule in group["rules"]]
        assert {rule["name"]: rule["health"] for rule in rules} == dict.fromkeys(watched.alerts(), "ok")
        return True

    wait_until(evaluated)
    # This gauge has a series only while something is broken, and the process runtime takes no `user`.
    system.apply({"job_types": {"rooted": shell("true", user="root")}})
    stuck = submit(system, "rooted")
    wait_until(lambda: "fairshare_type_fault_seconds" in prometheus.get("label/__name__/values"))
    call(system, "POST", f"/v1/jobs/{stuck['id']}/cancel")
    served = watched.metrics_in(" ".join(prometheus.get("label/__name__/values")))
    assert watched.metrics_in(watched.RULES.read_text()) <= served
    manual = (watched.ROOT / "docs/monitoring.md").read_text()
    assert watched.metrics_in(" ".join(re.findall(r"(?m)^\| `fairshare_[^|]*", manual))) == served


def test_tenants_see_no_metrics_and_their_paths_make_no_series(system):
    api = system.apis[0]
    assert system.request("GET", "/metrics").status_code == 404
    assert system.request("GET", "/v1/made-up").status_code == 404
    assert system.request("GET", "/v1/admin/tenants/made-up").status_code == 404
    found = samples(api)
    assert total(found, "fairshare_http_requests_total", route="unrouted", status="404") == 1
    assert total(found, "fairshare_http_requests_total", route="get_tenant", status="404") == 1
    assert "made-up" not in str(found)


def test_without_postgres_services_are_healthy_but_not_ready(system, postgres_url):
    def statuses(path):
        return {status(service, path) for service in system.services}

    name = system.database_url.rpartition("/")[2].partition("?")[0]
    wait_until(lambda: statuses("/readyz") == {200})
    sql(
        postgres_url,
        f"ALTER DATABASE {name} ALLOW_CONNECTIONS false",
        f"SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE datname = '{name}'",
    )
    try:
        wait_until(lambda: statuses("/readyz") == {503})
        assert statuses("/healthz") == statuses("/metrics") == {200}
        wait_until(lambda: not any(s.name == "fairshare_slots" for s in samples(system.reapers[0])))
    finally:
        sql(postgres_url, f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    wait_until(lambda: statuses("/readyz") == {200})
