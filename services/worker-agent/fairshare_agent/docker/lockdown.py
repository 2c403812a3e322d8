"""The settings of a job's container: what it may use, and all that it may not do."""

import signal
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from fairshare.errors import SetupError
from fairshare.protocol import worker_pb2 as wire
from fairshare_agent.docker.archive import VOLUME
from fairshare_agent.docker.host import Host
from fairshare_agent.docker.images import Image
from fairshare_agent.docker.survey import HOSTNAME, SCRATCH, Survey, image_variables, scratch_folders
from fairshare_agent.sandbox.environment import default_variables, slot_variables
from fairshare_agent.sandbox.files import file_variables

_ROOT_CAPABILITIES = [
    *("CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID"),
    *("NET_BIND_SERVICE", "SYS_CHROOT"),
]
"""Those of Docker's usual ones that it takes to install a package, change user, or run a server."""


@dataclass(frozen=True)
class Lockdown:
    host: Host
    spec: wire.Spec
    image: Image
    survey: Survey

    @property
    def command(self) -> list[str]:
        """As in Kubernetes, `command` drops the image's CMD along with its ENTRYPOINT."""
        if self.spec.command:
            return [*self.spec.command, *self.spec.args]
        entrypoint = self.image.config.get("Entrypoint") or []
        words = [
            *(entrypoint if any(entrypoint) else ()),
            *(self.spec.args or self.image.config.get("Cmd") or ()),
        ]
        if not words:
            raise SetupError(
                f"the image {self.spec.image} has no ENTRYPOINT or CMD; give the type a `command`"
            )
        return words

    @property
    def workdir(self) -> str:
        return self.spec.workdir or self.image.working_dir or "/"

    def lies_in(self, path: str, folder: str) -> bool:
        return PurePosixPath(self.workdir, path).is_relative_to(folder)

    @property
    def stop_signal(self) -> str:
        """A name without its SIG, or a number. Both Docker and a shell's `kill` take those."""
        return str(self.image.config.get("StopSignal") or "TERM").upper().removeprefix("SIG")

    @property
    def stop_signal_numbers(self) -> set[int]:
        """Those that ask the job to stop: the image's own, and SIGTERM."""
        name = self.stop_signal
        return {
            signal.SIGTERM,
            int(name) if name.isdecimal() else getattr(signal, f"SIG{name}", signal.SIGTERM),
        }

    @property
    def seeded_volumes(self) -> list[str]:
        """Those that start with files. They are on disk, as Docker copies no files into memory."""
        return [folder for folder in self.survey.filled if folder != SCRATCH]

    @property
    def in_memory(self) -> list[str]:
        """The folders that are empty scratch space, which the kernel bounds."""
        folders = () if self.spec.disk_bytes else scratch_folders(self.image)
        return [folder for folder in folders if folder not in self.seeded_volumes]

    @property
    def hidden(self) -> list[str]:
        return [folder for folder in self.in_memory if folder in self.survey.filled]

    @property
    def disk_limit_bytes(self) -> int:
        return self.spec.disk_bytes or (self.scratch_bytes if self.seeded_volumes else 0)

    @property
    def offline(self) -> bool:
        return self.spec.network in ("", "none")

    @property
    def scratch_bytes(self) -> int:
        return int(self.host.settings.scratch_bytes or self.spec.memory_bytes // 2)

    @property
    def file_bytes(self) -> int:
        """The largest file that there is room for anywhere."""
        return max(self.scratch_bytes, self.spec.memory_bytes, self.spec.disk_bytes)

    @property
    def _millicpus(self) -> int:
        # Docker refuses more CPUs than the host has.
        return min(self.spec.millicpus, self.host.cpus * 1000)

    @property
    def _own_home(self) -> str:
        """Empty if the image has none, or if it lies hidden under scratch space."""
        home = self.survey.home
        return "" if any(home.startswith(f"{folder}/") for folder in self.hidden) else home

    def config(self, env: dict[str, str]) -> dict[str, Any]:
        spec, uid = self.spec, self.survey.user.uid
        # Above every size, so that a full folder gives ENOSPC and not a signal.
        file_bytes = self.file_bytes + 65_536
        # Before 1.1.8, runc replaces the mode with that of the folder in the image. It keeps the owner.
        tmpfs = f"rw,exec,nosuid,nodev,mode=1777,uid={uid},size={self.scratch_bytes}"
        return {
            "Image": self.image.id,
            "Entrypoint": self.command,
            "Env": [f"{name}={value}" for name, value in self._variables(env).items()],
            "User": self.survey.user.name,
            "WorkingDir": self.workdir,
            "Hostname": HOSTNAME if self.offline else "",
            "Healthcheck": {"Test": ["NONE"]},
            "HostConfig": {
                # A command that runs as PID 1 ignores SIGTERM.
                "Init": True,
                "ReadonlyRootfs": not spec.disk_bytes,
                "CapDrop": ["ALL"],
                "CapAdd": _ROOT_CAPABILITIES if uid == 0 else [],
                "SecurityOpt": ["no-new-privileges"],
                "NetworkMode": spec.network or "none",
                "ExtraHosts": [f"{HOSTNAME}:127.0.0.1"] if self.offline else [],
                "Memory": spec.memory_bytes,
                "MemorySwap": spec.memory_bytes,
                "ShmSize": spec.memory_bytes,
                "NanoCpus": self._millicpus * 1_000_000,
                "PidsLimit": self.host.settings.max_pids,
                "Ulimits": [
                    {"Name": "core", "Soft": 0, "Hard": 0},
                    {"Name": "fsize", "Soft": file_bytes, "Hard": file_bytes},
                ],
                "Tmpfs": dict.fromkeys(self.in_memory, tmpfs),
                "Mounts": [{"Type": "volume", "Target": str(VOLUME), "VolumeOptions": {"NoCopy": True}}],
                # Output is read from an attach, where a flood blocks the job and not the engine.
                "LogConfig": {"Type": "none"},
            },
        }

    def with_extras(self, config: dict[str, Any]) -> dict[str, Any]:
        """The config with what an engine may refuse and a job can do without."""
        host_config = dict(config["HostConfig"])
        if self.spec.disk_bytes and self.host.may_have_quotas:
            host_config["StorageOpt"] = {"size": str(self.spec.disk_bytes)}
        # Docker is slow to set up even no network, and if that is skipped it writes no hosts file.
        # The one that stands in for it is shared, so a job that may edit its own gets Docker's.
        skips_network = self.offline and not (self.spec.disk_bytes and self.survey.user.uid == 0)
        if skips_network:
            hosts = {"Type": "bind", "Source": self.host.hosts_file, "Target": "/etc/hosts", "ReadOnly": True}
            host_config["Mounts"] = [*host_config["Mounts"], hosts]
        return config | {"NetworkDisabled": skips_network, "HostConfig": host_config}

    def _variables(self, env: dict[str, str]) -> dict[str, str]:
        defaults = default_variables(self._millicpus, SCRATCH)
        # Where the image is read-only, its own TMPDIR is of no use.
        folders = {"HOME": self._own_home or SCRATCH} | ({} if self.spec.disk_bytes else {"TMPDIR": SCRATCH})
        if self._own_home and not self.spec.disk_bytes:
            defaults["npm_config_cache"] = f"{SCRATCH}/.npm"
            if not self.survey.has_cache:
                defaults["XDG_CACHE_HOME"] = f"{SCRATCH}/.cache"
        # Docker's init then passes a signal to the command's children too.
        defaults["TINI_KILL_PROCESS_GROUP"] = "1"
        own = image_variables(self.image)
        defaults = {name: value for name, value in defaults.items() if name not in own}
        slot = slot_variables(self._millicpus, self.spec.memory_bytes)
        return defaults | folders | env | slot | file_variables(VOLUME)
