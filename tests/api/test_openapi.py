"""Schemathesis against a real API process. With no relay and no agent, no URL that it makes up is called."""

import subprocess
import sys

import pytest

from tests.api.harness import ECHO
from tests.api.running import JOB

CONFIG = """
[parameters]
"header.Fairshare-Tenant" = "acme"
# Either would hold the reply.
"query.wait" = 0
"query.follow" = false
{known}
"""
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def fuzz(system, directory, phases, examples):
    system.add_api(env={"FAIRSHARE_RELAY": "false"})
    system.wait_until_ready()
    system.apply({"job_types": {"echo": ECHO}})
    key = system.add_tenant("acme")
    batch = system.request("POST", "/v1/batches", key=key, json={"jobs": [JOB]}).json()
    # The first pass reaches real objects, and the second makes their names up.
    real = f'job_id = "{batch["job_ids"][0]}"\nbatch_id = "{batch["id"]}"\n"body.type" = "echo"'
    for known, selection in ((real, ["--include-path-regex", "job|batch"]), ("", [])):
        (directory / "schemathesis.toml").write_text(CONFIG.format(known=known))
        run = subprocess.run(
            [
                *(sys.executable, "-m", "schemathesis.cli", "run", f"{system.url}/openapi.json"),
                *("--header", f"Authorization: Bearer {system.admin_token}", "--checks", CHECKS),
                *("--phases", phases, "--max-examples", str(examples), "--seed", "1", "--no-color"),
                *("--generation-database", "none", "--suppress-health-check", "all"),
                *("--exclude-path-regex", "/events$", *selection),
                # These would take away what the other calls need.
                *("--exclude-operation-id", "erase_job", "--exclude-operation-id", "erase_a_tenant"),
            ],
            cwd=directory,
            capture_output=True,
            text=True,
        )
        assert run.returncode == 0, run.stdout + run.stderr
    assert "request failed" not in system.apis[0].output()


def test_no_request_gets_a_500_or_a_reply_outside_the_schema(empty_system, tmp_path):
    fuzz(empty_system, tmp_path, "fuzzing", 5)


@pytest.mark.soak
@pytest.mark.timeout(1_800)
def test_the_same_at_length(empty_system, tmp_path):
    fuzz(empty_system, tmp_path, "coverage,fuzzing,stateful", 100)
