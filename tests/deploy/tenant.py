"""What the tests do through the API of a deployed system."""

import httpx
import pytest

from tests.support.waiting import wait_until

CPU_TOLERANCE_SECONDS = 0.05
ONLY_A_RERUN_ENDS = "[ $FAIRSHARE_ATTEMPT -gt 1 ] || sleep 1000"


class Tenant:
    """Each job type is a shell script."""

    def __init__(self, url, admin_token, image):
        self.url, self.admin_token, self._image = url, admin_token, image
        self.admin("PUT", "/tenants/acme", json={"tier": "gold"})
        self._key = self.admin("POST", "/tenants/acme/keys")["key"]
        self._types = 0

    def admin(self, method, path, **options):
        return self._request(self.admin_token, method, f"/v1/admin{path}", **options).json()

    def submit(self, script):
        self._types += 1
        name = f"script-{self._types}"
        self.admin("PUT", f"/job-types/{name}", json={"image": self._image, "command": ["sh", "-c", script]})
        return self._request(self._key, "POST", "/v1/jobs", json={"type": name}).json()["id"]

    def start(self, script):
        """Returns once the script itself is running."""
        job_id = self.submit(f"echo started; {script}")
        wait_until(lambda: "started" in self._request(self._key, "GET", f"/v1/jobs/{job_id}/logs").text)
        return job_id

    def job(self, job_id, wait_seconds=0):
        return self._request(self._key, "GET", f"/v1/jobs/{job_id}", params={"wait": wait_seconds}).json()

    def ended(self, job_id):
        return self.job(job_id, wait_seconds=120)

    def attempts(self, job_id):
        return self._request(self._key, "GET", f"/v1/jobs/{job_id}/attempts").json()["items"]

    def outcomes(self, job_id):
        return [attempt["outcome"] for attempt in self.attempts(job_id)]

    def assert_billed_exactly(self, cpu_seconds):
        job = self.ended(self.submit(f"exec burn {cpu_seconds}"))
        assert job["state"] == "completed", job
        [attempt] = self.attempts(job["id"])
        print(f"a burn of {cpu_seconds} s was billed {attempt['cpu_seconds']} s")
        assert not attempt["cpu_sampled"]
        assert attempt["cpu_seconds"] == pytest.approx(cpu_seconds, abs=CPU_TOLERANCE_SECONDS)

    def assert_drained_with_no_failure(self, job_id):
        job = self.ended(job_id)
        assert (job["state"], job["failures"]) == ("completed", 0)
        assert self.outcomes(job_id) == ["drained", "completed"]

    def _request(self, token, method, path, **options):
        headers = {"Authorization": f"Bearer {token}"}
        reply = httpx.request(
            method, self.url + path, headers=headers, timeout=150, trust_env=False, **options
        )
        assert reply.is_success, reply.text
        return reply
