"""One attempt's container."""

import tarfile
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from signal import Signals
from typing import Any

import aiohttp
from aiodocker import Docker
from aiodocker.containers import DockerContainer
from aiodocker.stream import Stream

from fairshare.errors import SetupError, UnavailableError
from fairshare_agent.docker.archive import VOLUME, get_outputs, outputs_touched, put_payload
from fairshare_agent.docker.client import engine_call, refusable_call
from fairshare_agent.docker.lockdown import SCRATCH
from fairshare_agent.docker.meter import Accounting, Meter
from fairshare_agent.sandbox.files import Outputs, file_variables
from fairshare_agent.sandbox.interface import Usage


@dataclass
class Container:
    docker: Docker
    accounting: Accounting
    name: str
    config: dict[str, Any]
    image_digest: str
    payload: bytes
    max_result_bytes: int

    _container: DockerContainer = field(init=False)
    _output: Stream | None = None
    _meter: Meter | None = None
    _touched: bool = False

    async def create(self, env: dict[str, str]) -> None:
        env = {"HOME": SCRATCH, "TMPDIR": SCRATCH} | env | file_variables(VOLUME)
        config = self.config | {"Env": [f"{name}={value}" for name, value in env.items()]}
        try:
            async with refusable_call("create the container"):
                self._container = container = await self.docker.containers.create(config, name=self.name)
                await put_payload(container, self.payload)
                self._output = await container.attach(stdout=True, stderr=True).__aenter__()
        except SetupError:
            # A full disk and a broken image get the same status. A volume needs the disk and no image.
            async with engine_call("write to its disk"):
                volume = await self.docker.volumes.create({"Name": self.name})  # type: ignore[no-untyped-call]
                await volume.delete()
            raise

    async def start(self) -> None:
        self._meter = Meter(self.accounting, self.config["HostConfig"]["CgroupParent"], self._container)
        async with refusable_call("start the container"):
            await self._container.start()
        await self._meter.begin()

    async def read_log(self) -> bytes:
        with suppress(aiohttp.ClientError, OSError):
            while self._output and (message := await self._output.read_out()):
                if message.data:
                    return message.data
        return b""

    async def wait(self) -> int:
        async with engine_call("wait for the container", seconds=None):
            return int((await self._container.wait())["StatusCode"])

    async def signal(self, signum: Signals) -> None:
        async with engine_call("signal the container", ignore=(HTTPStatus.CONFLICT,)):
            await self._container.kill(signal=signum.name)

    async def out_of_memory(self) -> bool:
        async with engine_call("inspect the container"):
            state = (await self._container.show())["State"]
        if state["Status"] != "exited":
            raise UnavailableError("the container was removed by something other than its agent")
        return bool(state["OOMKilled"])

    def usage(self) -> Usage:
        return self._meter.read() if self._meter else Usage()

    async def outputs(self, *, running: bool) -> Outputs:
        async with engine_call("read the job's files"):
            if running and not self._touched:
                self._touched = await outputs_touched(self._container)
                if not self._touched:
                    return Outputs()
            try:
                return await get_outputs(self._container, self.max_result_bytes)
            except tarfile.TarError as error:
                # A file that changes while Docker packs it breaks the archive.
                raise UnavailableError(f"Docker sent a broken archive: {error}") from None

    async def close(self) -> None:
        if self._output is not None:
            # An attach that nobody reads would block the removal. aiodocker asserts that its
            # connection is still open, which it is not once the container has exited.
            with suppress(AssertionError, OSError, RuntimeError):
                await self._output.close()
        if self._meter is not None:
            self._meter.close()
