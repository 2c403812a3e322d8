"""One attempt's container."""

import tarfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from aiodocker import Docker, DockerError
from aiodocker.containers import DockerContainer
from aiodocker.stream import Stream

from fairshare.errors import SetupError, UnavailableError
from fairshare.protocol import worker_pb2 as wire
from fairshare_agent.docker.archive import get_outputs, outputs_touched, put, put_payload
from fairshare_agent.docker.client import NO_CONNECTION, engine_call, refusable_call
from fairshare_agent.docker.host import Host
from fairshare_agent.docker.images import Image
from fairshare_agent.docker.limits import limits_of
from fairshare_agent.docker.lockdown import Lockdown
from fairshare_agent.docker.meter import Accounting, Meter
from fairshare_agent.docker.probe import exec_advice, exec_failure, probe
from fairshare_agent.docker.signals import Signals
from fairshare_agent.docker.stop import Stop, send_signal
from fairshare_agent.docker.streams import close_stream, next_output
from fairshare_agent.docker.survey import survey_image
from fairshare_agent.docker.volumes import Volumes
from fairshare_agent.runtime import MaybeThisJobError
from fairshare_agent.sandbox.failure import Limit
from fairshare_agent.sandbox.files import Outputs
from fairshare_agent.sandbox.interface import Usage


@dataclass
class Container:
    docker: Docker
    accounting: Accounting
    signals: Signals
    volumes: Volumes
    host: Host
    name: str
    labels: dict[str, str]
    placement: dict[str, Any]
    """The part of its `HostConfig` that names its parent cgroup."""
    image: Image
    assign: wire.Assign
    max_result_bytes: int

    _lockdown: Lockdown = field(init=False)
    _container: DockerContainer = field(init=False)
    _stop: Stop = field(init=False)
    _search_path: dict[str, str] = field(init=False)
    _output: Stream | None = None
    _meter: Meter | None = None
    _touched: bool = False

    @property
    def image_digest(self) -> str:
        return self.image.digest

    @property
    def disk_folder(self) -> Path:
        return self.host.disk_folder

    @property
    def disk_limit_bytes(self) -> int:
        return self._lockdown.disk_limit_bytes

    @property
    def signalled(self) -> bool:
        return self._stop.signalled

    async def create(self, env: dict[str, str]) -> None:
        self._search_path = {"PATH": env["PATH"]} if "PATH" in env else {}
        try:
            async with refusable_call("create the container"):
                self._container = container = await self._create(env)
                self._stop = Stop(container, self._lockdown.stop_signal)
                await put_payload(container, self.assign.payload)
                await self._ready_folders_on_disk()
                self._output = await container.attach(stdout=True, stderr=True).__aenter__()
        except SetupError as error:
            # A full disk and a broken image get the same status. A volume needs the disk and no image.
            async with engine_call("write to its disk"):
                volume = await self.docker.volumes.create({"Name": self.name})  # type: ignore[no-untyped-call]
                await volume.delete()
            if workdir := self.assign.spec.workdir:
                raise SetupError(f"{error} (the type's `workdir` is {workdir})") from None
            raise

    async def _create(self, env: dict[str, str]) -> DockerContainer:
        spec, surveys = self.assign.spec, self.host.surveys
        key = self.image.id, spec.user
        if (survey := surveys.get(key)) is None:
            survey = surveys[key] = await survey_image(
                self.docker, self.name, self.labels, self.image, spec.user
            )
        self._lockdown = Lockdown(self.host, spec, self.image, survey)
        config = self._config(env)
        try:
            return await self.docker.containers.create(self._lockdown.with_extras(config), name=self.name)
        except DockerError as error:
            if error.status == NO_CONNECTION:
                raise
        # The hosts file may have been pruned, and the next survey puts it back.
        surveys.pop(key, None)
        return await self.docker.containers.create(config, name=self.name)

    async def _ready_folders_on_disk(self) -> None:
        lockdown, container = self._lockdown, self._container
        for folder in set(lockdown.survey.unwritable).difference(lockdown.in_memory):
            if lockdown.spec.disk_bytes:
                await put(container, "/", {folder.lstrip("/"): None})
            else:
                # The image is read-only, so the volume can be reached only from within. If an engine
                # refuses that, the job can still read it, and a failed write names `user`.
                with suppress(DockerError):
                    await put(container, folder, {"/": None})
        if lockdown.seeded_volumes:
            await self.volumes.note_seed(self.image.id, container)

    def _config(self, env: dict[str, str]) -> dict[str, Any]:
        config = self._lockdown.config(env) | {"Labels": self.labels}
        config["HostConfig"] |= self.placement
        return config

    async def start(self) -> None:
        parent, limit_bytes = self.placement["CgroupParent"], self.assign.spec.memory_bytes
        self._meter = Meter(self.accounting, parent, self._container, limit_bytes)
        self.signals.sent[self.name] = set()
        try:
            async with refusable_call("start the container"):
                await self._container.start()
        except SetupError as error:
            raise SetupError(f"{error}; check the type's `network`, `user` and `workdir`") from None
        await self._meter.begin()

    async def read_log(self) -> bytes:
        return await next_output(self._output) if self._output else b""

    async def wait(self) -> int:
        async with engine_call("wait for the container", seconds=None):
            return int((await self._container.wait())["StatusCode"])

    async def stop(self) -> None:
        await self._stop.send()

    async def kill(self) -> None:
        await send_signal(self._container, "KILL")

    async def out_of_memory(self) -> bool:
        async with engine_call("inspect the container"):
            state = (await self._container.show())["State"]
        if state["Status"] != "exited":
            raise UnavailableError("the container was removed by something other than its agent")
        if not self.signalled and not self.signals.sent[self.name].isdisjoint(
            self._lockdown.stop_signal_numbers
        ):
            raise UnavailableError("the container was stopped by something other than its agent")
        return bool(state["OOMKilled"]) or self.usage().out_of_memory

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

    async def disk_bytes(self) -> int:
        async with engine_call("measure the job's files"):
            details = await self._container.show(size="true" if self.assign.spec.disk_bytes else "false")
            return int(details.get("SizeRw") or 0) + await self.volumes.growth_bytes(details)

    def limits(self) -> list[Limit]:
        return limits_of(self._lockdown)

    async def check_executed(self, last_output: bytes) -> None:
        if exec_failure(self._lockdown, last_output) is None:
            return
        async with engine_call("try the command again"):
            # The probe takes over this container's name, under which it is watched and removed.
            await self._container.delete(force=True, v=True)
            output = await probe(self.docker, self.name, self._config(self._search_path), len(last_output))
        if reason := exec_failure(self._lockdown, output):
            # A PATH from `prepare_url` may be wrong for this job alone.
            is_types_path = not self.assign.prepare.url or self._search_path.get(
                "PATH"
            ) == self.assign.spec.env.get("PATH")
            raise (SetupError if is_types_path else MaybeThisJobError)(exec_advice(self._lockdown, reason))

    async def close(self) -> None:
        self.signals.sent.pop(self.name, None)
        if self._output is not None:
            # An attach that nobody reads would block the removal.
            await close_stream(self._output)
        if self._meter is not None:
            self._meter.close()
