"""Tells a command that cannot be executed from a job that only says so.

Docker's init reports the first in the job's own output, where the job could print the same words, and
a tenant could so rest a whole type. The words are therefore believed only if a second container says
them too: one with no payload, no secret and no network.
"""

import asyncio
import re
from contextlib import suppress
from typing import Any

from aiodocker import Docker

from fairshare_agent.docker.limits import hidden_advice, user_advice
from fairshare_agent.docker.lockdown import Lockdown
from fairshare_agent.docker.streams import close_stream, next_output

_ANSWER_SECONDS = 5


def exec_failure(lockdown: Lockdown, output: bytes) -> str | None:
    """The system's reason, if the output is nothing but init's report that it cannot execute the command."""
    program = re.escape(lockdown.command[0].encode())
    found = re.fullmatch(rb"\[FATAL tini \(\d+\)\] exec " + program + rb" failed: ([\w /-]+)\n", output)
    return found[1].decode() if found else None


async def probe(docker: Docker, name: str, config: dict[str, Any], expected_bytes: int) -> bytes:
    """About that many bytes of a new container's output. The caller removes the container."""
    config = config | {"HostConfig": config["HostConfig"] | {"NetworkMode": "none", "ReadonlyRootfs": True}}
    container = await docker.containers.create(config, name=name)
    stream = await container.attach(stdout=True, stderr=True).__aenter__()
    output = b""
    try:
        await container.start()
        with suppress(TimeoutError):
            async with asyncio.timeout(_ANSWER_SECONDS):
                while len(output) < 2 * expected_bytes and (data := await next_output(stream)):
                    output += data
    finally:
        await close_stream(stream)
    return output


def exec_advice(lockdown: Lockdown, reason: str) -> str:
    program, survey = lockdown.command[0], lockdown.survey
    hiding = [folder for folder in lockdown.hidden if lockdown.lies_in(program, folder)]
    if hiding:
        advice = hidden_advice(hiding[0])
    elif reason == "Permission denied":
        advice = "it must be in the image and executable"
        if survey.user.uid != 0:
            advice += f", and {user_advice(lockdown)}"
    elif reason == "Operation not permitted":
        advice = "it asks for capabilities that the job lacks; remove them in the image with `setcap -r`"
        if survey.user.uid != 0:
            advice += ', or set user = "root" on the type, which has the common ones'
    elif reason == "No such file or directory":
        advice = (
            "the image lacks it, or the interpreter or loader that it names; check the type's `command`, "
            "which is a list of words and not a line for a shell"
        )
    else:
        advice = "check the type's `command`, and that the image is built for the agent's CPU"
    return f"cannot execute {program[:200]} ({reason}): {advice}"
