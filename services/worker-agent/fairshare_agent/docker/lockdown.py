"""The settings of a job's container: what it may use, and all that it may not do."""

from typing import Any

from fairshare.protocol import worker_pb2 as wire
from fairshare_agent.docker.archive import VOLUME
from fairshare_agent.docker.images import Image
from fairshare_agent.settings import AgentSettings

SCRATCH = "/tmp"
_NOBODY = "65534:65534"


def container_config(
    settings: AgentSettings, spec: wire.Spec, image: Image, host_cpus: int
) -> dict[str, Any]:
    scratch_bytes = settings.scratch_bytes or spec.memory_bytes // 2
    # A volume that the image declares would otherwise be unbounded space on the host's disk.
    scratch_folders = {SCRATCH, *image.volumes} - {str(VOLUME)}
    return {
        "Image": image.id,
        "Entrypoint": list(spec.command),
        "User": _NOBODY if image.user.partition(":")[0] in ("", "0", "root") else image.user,
        "WorkingDir": image.working_dir or SCRATCH,
        "NetworkDisabled": not spec.network,
        "Healthcheck": {"Test": ["NONE"]},
        "HostConfig": {
            # A command that runs as PID 1 ignores SIGTERM.
            "Init": True,
            "ReadonlyRootfs": True,
            "CapDrop": ["ALL"],
            "SecurityOpt": ["no-new-privileges"],
            "NetworkMode": spec.network or "none",
            "Memory": spec.memory_bytes,
            "MemorySwap": spec.memory_bytes,
            # Docker refuses more CPUs than the host has.
            "NanoCpus": min(spec.millicpus, host_cpus * 1000) * 1_000_000,
            "PidsLimit": settings.max_pids,
            "Ulimits": [
                {"Name": "core", "Soft": 0, "Hard": 0},
                # Above the scratch size, so that a full scratch gives ENOSPC and not a signal.
                {"Name": "fsize", "Soft": scratch_bytes + 65_536, "Hard": scratch_bytes + 65_536},
            ],
            "Tmpfs": dict.fromkeys(scratch_folders, f"rw,exec,nosuid,nodev,mode=1777,size={scratch_bytes}"),
            "Mounts": [{"Type": "volume", "Target": str(VOLUME), "VolumeOptions": {"NoCopy": True}}],
            # Output is read from an attach, where a flood blocks the job and not the engine.
            "LogConfig": {"Type": "none"},
        },
    }
