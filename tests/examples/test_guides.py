"""The quickstart and the integration guide, run as they are written."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from fairshare.dev.process import free_port

pytestmark = pytest.mark.docker

DOCS = Path(__file__).parents[2] / "docs"
JOB_ID = re.compile(r"[0-9a-f-]{36}")


def follow(page, system, image, folder):
    """Saves the page's files, runs its `sh` blocks in one shell, and looks for its `text` in the output.

    Only the image and the receiver's port are changed, as there may be no registry and the port may be taken.
    """
    text = (DOCS / page).read_text().replace("busybox", image).replace("9000", str(free_port()))
    script, expected = ["set -e"], []
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        if language == "sh":
            script.append(block)
        elif language == "text":
            expected += JOB_ID.sub("ID", block).splitlines()
        elif language != "console":
            (folder / block.splitlines()[0].removeprefix("# ")).write_text(block)
    # A reader waits to see the webhook before going on.
    submit, seen = "python try_it.py\n", "until grep -q 'webhook:.*completed' output; do sleep 0.1; done\n"
    script = "\n".join(script).replace(submit, submit + seen)
    variables = os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "FAIRSHARE_URL": system.url,
        "FAIRSHARE_ADMIN_TOKEN": system.admin_token,
        "FAIRSHARE_API_KEY": system.add_tenant("dev"),
        "FAIRSHARE_DATABASE_URL": system.database_url,
    }
    with (folder / "output").open("w") as output:
        shell = subprocess.Popen(
            ["bash", "-c", script],
            cwd=folder,
            env=variables,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        shell.wait()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    printed = JOB_ID.sub("ID", (folder / "output").read_text())
    assert shell.returncode == 0, printed
    assert expected
    assert [line for line in expected if line not in printed] == [], printed
    return printed


def test_the_quickstart(system, job_image, tmp_path):
    printed = follow("quickstart.md", system, job_image, tmp_path)

    # The flood was still queued when the late job had ended.
    assert int(re.search(r"Cancelled (\d+) jobs", printed)[1]) > 100


def test_the_integration_guide(system, job_image, tmp_path):
    assert "acme ran 2 attempts" in follow("integration.md", system, job_image, tmp_path)
