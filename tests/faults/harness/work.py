"""The load's job, as a script and as a coroutine, and the record that it keeps of itself.

A job appends `JOB ATTEMPT RUN TENANT TIME [EXIT_CODE]` to its agent's file as it starts, every tenth of
a second, and as it ends. Nothing of the product writes or reads these files.
"""

import asyncio
import json
import os
import secrets
import time
from dataclasses import dataclass

from fairshare_agent.clock import now
from fairshare_agent.runtime import Exit

RECORD_VARIABLE = "JOB_RECORD"
FAILURE_CODE = 3

# Built-in commands only, so that a job is one process and costs next to nothing.
_SCRIPT = rf"""
mark() {{
    echo "$FAIRSHARE_JOB_ID $FAIRSHARE_ATTEMPT $run $FAIRSHARE_TENANT $EPOCHREALTIME $1" >> "$JOB_RECORD"
}}
run=$SRANDOM
mark
read -r payload < "$FAIRSHARE_PAYLOAD"
[[ $payload =~ \"ms\":([0-9]+),\"fail\":([0-9]+) ]]
exec 3<> <(:)
for ((left = BASH_REMATCH[1]; left > 0; left -= 100)); do read -r -t 0.1 -u 3; mark; done
code=$((FAIRSHARE_ATTEMPT <= BASH_REMATCH[2] ? {FAILURE_CODE} : 0))
echo "attempt $FAIRSHARE_ATTEMPT"
echo "$FAIRSHARE_ATTEMPT" > "$FAIRSHARE_RESULT"
mark $code
exit $code
"""
COMMAND = ["bash", "-c", _SCRIPT]


class LightRuntime:
    """Runs jobs inside the agent, for volume."""

    def __init__(self):
        self._record_fd = os.open(os.environ[RECORD_VARIABLE], os.O_WRONLY | os.O_APPEND)

    async def prepare(self, attempt):
        return ""

    async def release(self, attempt):
        pass

    async def run(self, attempt):
        payload, run = json.loads(attempt.assign.payload), secrets.token_hex(4)
        head = f"{attempt.job} {attempt.number} {run} {attempt.assign.tenant}"
        self._mark(head)
        for left_ms in range(payload["ms"], 0, -100):
            await asyncio.sleep(min(left_ms, 100) / 1000)
            # Where a watchdog would have killed it while the agent was frozen, it must not wake.
            if attempt.terminating.is_set() or now() >= attempt.self_kill_at:
                return Exit(exit_code=137)
            self._mark(head)
        code = FAILURE_CODE if attempt.number <= payload["fail"] else 0
        self._mark(head, code)
        return Exit(exit_code=code, result=str(attempt.number).encode())

    def _mark(self, head, code=""):
        os.write(self._record_fd, f"{head} {time.time():.6f} {code}\n".encode())


@dataclass(slots=True)
class Run:
    """It was alive at least from `first` to `last`."""

    job: str
    attempt: int
    tenant: str
    first: float
    last: float
    exit_code: int | None = None


def read_runs(files):
    runs = {}
    for file in files:
        with file.open() as lines:
            for line in lines:
                if not line.endswith("\n"):
                    break
                job, attempt, name, tenant, at, *code = line.split()
                if (run := runs.get((job, attempt, name))) is None:
                    run = runs[job, attempt, name] = Run(job, int(attempt), tenant, float(at), 0)
                run.last, run.exit_code = float(at), int(code[0]) if code else None
    return list(runs.values())
