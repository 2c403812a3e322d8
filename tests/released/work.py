"""Settings that every release accepts, and a tenant that works over plain HTTP."""

from tests.support.systems import SHORT_TIMERS
from tests.support.waiting import wait_until

_TIMERS = "\n".join(f"{name} = {seconds}" for name, seconds in SHORT_TIMERS.items())

SETTINGS = f"""
[scheduler]
{_TIMERS}
half_life = "3d"

[limits]
max_log_bytes = "1MiB"

[tiers.partner]
weight = 3.5
max_inflight_cpu_seconds = 9000

[tenants.idle]
tier = "partner"
multiplier = 2.5
max_queued = 7
paused = true

[job_types.echo]
image = "unused"
command = ["sh", "-c", 'echo "$GREETING"; cat "$FAIRSHARE_PAYLOAD" > "$FAIRSHARE_RESULT"']
env = {{ GREETING = "héllo" }}

[job_types.fail]
image = "unused"
command = ["sh", "-c", "echo no; exit 3"]
max_attempts = 2
retry_backoff_seconds = 0

# It runs until the file that its payload names is there.
[job_types.hold]
image = "unused"
command = ["sh", "-c", '''
echo '{{"part": 0.50}}' > "$FAIRSHARE_PROGRESS"
until test -e "$(tr -d '"' < "$FAIRSHARE_PAYLOAD")"; do sleep 0.1; done
''']
retry_backoff_seconds = 0

[job_types.elaborate]
image = "registry.example.com/convert:1.4"
command = ["convert", "--fast"]
size = "sm"
max_size = "md"
est_cpu_seconds = 2.5
timeout_seconds = "10m"
permanent_exit_codes = [65]
secret_env = ["TOKEN"]
network = "jobs"
prepare_url = "http://127.0.0.1:1/prepare"
payload_schema = {{ type = "object", required = ["document"] }}
tiers = ["partner"]
paused = true
escalate = true
preemptible = true
"""


class Tenant:
    def __init__(self, system, name="acme"):
        self.system, self.key = system, system.add_tenant(name)

    def call(self, method, path, **options):
        return self.system.request(method, path, key=self.key, **options).raise_for_status().json()

    def submit(self, type, payload=None, **fields):
        return self.call("POST", "/v1/jobs", json={"type": type, "payload": payload, **fields})["id"]

    def job(self, job_id):
        return self.call("GET", f"/v1/jobs/{job_id}")

    def attempts(self, job_id):
        return self.call("GET", f"/v1/jobs/{job_id}/attempts")["items"]

    def logs(self, job_id):
        return self.system.request("GET", f"/v1/jobs/{job_id}/logs", key=self.key).raise_for_status().text

    def reaches(self, state, job_id):
        def is_there():
            job = self.job(job_id)
            assert job["state"] == state, job
            return job

        return wait_until(is_there)

    def runs_a_job(self):
        job = self.reaches("completed", self.submit("echo", {"n": 1}))
        assert job["result"] == {"n": 1}
        return job["id"]
