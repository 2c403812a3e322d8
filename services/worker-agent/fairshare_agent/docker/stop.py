"""Sends a container its stop signal so that every program in it hears it and has time to act.

A container ends with its init, which ends with the command. A shell that wraps a program dies of the
signal at once, and so would take the program with it. Init is therefore suspended first. A shell from
the image then sends the signal in its place, and init resumes once every other process has ended.
Nothing is set up for this beforehand, so it costs a job that is never stopped nothing.
"""

import asyncio
from contextlib import suppress
from http import HTTPStatus
from itertools import count

from aiodocker.containers import DockerContainer
from aiodocker.stream import Stream

from fairshare.backoff import backoff_seconds
from fairshare.errors import UnavailableError
from fairshare_agent.docker.client import engine_call
from fairshare_agent.docker.streams import close_stream, next_output

_RUNNING, _ENDED = b"running\n", b"ended\n"

# Each line of input makes one pass, which signals the process group of each child of init, once. A
# program with a group of its own becomes such a child if its parent dies without passing the signal on.
# It uses only the shell's builtins, since the image may have no tools and the job no process to spare.
_SIGNALLER = """
signal=$1 told=
while read -r _; do
    state=empty
    for file in /proc/[0-9]*/stat; do
        case $file in /proc/1/stat | /proc/$$/stat) continue ;; esac
        read -r line < "$file" || continue
        set -- ${line##*) }
        if [ "$1" = Z ]; then
            [ $state = running ] || state=ended
            continue
        fi
        state=running
        case "$2:$told " in
            1:*" $3 "*) ;;
            1:*) kill "-$signal" "-$3"; told="$told $3" ;;
        esac
    done
    echo $state
done
"""


class Stop:
    def __init__(self, container: DockerContainer, signal: str) -> None:
        self._container = container
        self._signal = signal
        self.signalled = False
        """Set before the signal leaves, and cleared only once it is known to have reached nothing."""

    async def send(self) -> None:
        handled = False
        with suppress(UnavailableError):
            handled = not await send_signal(self._container, "STOP") or await self._signal_from_inside()
        with suppress(UnavailableError):
            await send_signal(self._container, "CONT")
        if not handled:
            # With no shell in the image, init passes the signal on, and the grace ends with the command.
            before, self.signalled = self.signalled, True
            self.signalled = await send_signal(self._container, self._signal) or before

    async def _signal_from_inside(self) -> bool:
        """Returns once the job has ended, or False if the shell could not do its work."""
        async with engine_call("signal the job", seconds=None):
            command = ["/bin/sh", "-c", _SIGNALLER, "stop", self._signal]
            shell = await self._container.exec(command, stdin=True, stderr=False, workdir="/")
            stream = await shell.start().__aenter__()
            try:
                self.signalled = True
                # The first pass sends the signal, and says whether anything was left to hear it.
                if (state := await _one_pass(stream)) != _RUNNING:
                    self.signalled = state != _ENDED
                    return state == _ENDED
                for passes in count(1):
                    await asyncio.sleep(backoff_seconds(passes, 0.01, 0.25))
                    if await _one_pass(stream) != _RUNNING:
                        break
                return True
            finally:
                await close_stream(stream)


async def send_signal(container: DockerContainer, signal: str) -> bool:
    """False if the container is not running."""
    async with engine_call("signal the container", ignore=(HTTPStatus.CONFLICT,)):
        await container.kill(signal=signal)
        return True
    return False


async def _one_pass(stream: Stream) -> bytes:
    # aiodocker asserts that its connection is still open, which it is not if the shell is missing.
    with suppress(AssertionError):
        await stream.write_in(b"\n")
    return await next_output(stream)
