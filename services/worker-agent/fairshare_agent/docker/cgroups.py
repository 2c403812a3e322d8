"""Reads CPU and memory from the cgroup that is the parent of a slot's containers.

A container's own cgroup goes when it exits. Its parent stays and keeps the totals, so the parent's
counter after exit, less its counter before the start, is exact. A peak cannot be subtracted, so each
container gets a new parent wherever the last one can be removed.
"""

import os
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

_MAX_DEPTH = 6
_SLICE = ".slice"
_SYSTEMCTL_SECONDS = 10


def container_cgroup(parent: str, container_id: str) -> str:
    return f"{parent}/docker-{container_id}.scope" if parent.endswith(_SLICE) else f"{parent}/{container_id}"


class Cgroups:
    def __init__(self, root: Path, scope: str) -> None:
        self._root = root
        self._prefix = f"fairshare_{scope}_"
        self._unified = (root / "cgroup.controllers").exists()
        self._cpu_root = root if self._unified else root / "cpuacct"
        self._memory_root = root if self._unified else root / "memory"
        self._base = Path()

    def placement(self, slot: int, *, systemd: bool) -> dict[str, Any]:
        """The part of a container's `HostConfig` that puts it under a parent of this slot."""
        if not systemd:
            return {"CgroupParent": f"/{self._prefix}{slot}"}
        # systemd reads a dash in a slice's name as nesting, so these names have none.
        parent, other = (f"{self._prefix}{slot}{turn}{_SLICE}" for turn in "ab")
        if self.cpu_ns(parent) is not None:
            parent, other = other, parent
        # Only root may stop a slice, but systemd stops one that a starting container conflicts with.
        # So a slot takes turns between two. Docker before 24 ignores annotations, and both then stay.
        return {"CgroupParent": parent, "Annotations": {"org.systemd.property.Conflicts": f"['{other}']"}}

    def locate(self) -> None:
        """Find this agent's parents under the root. An engine inside a container nests them in its own."""
        for folder, children, _ in os.walk(self._cpu_root):
            base = Path(folder).relative_to(self._cpu_root)
            if any(child.startswith(self._prefix) for child in children):
                self._base = base
                return
            if len(base.parts) >= _MAX_DEPTH:
                children.clear()

    def cpu_ns(self, cgroup: str) -> int | None:
        if not self._unified:
            return self._number(self._cpu_root, cgroup, "cpuacct.usage")
        microseconds = self._number(self._cpu_root, cgroup, "cpu.stat", "usage_usec")
        return None if microseconds is None else microseconds * 1000

    def memory_bytes(self, cgroup: str) -> int:
        name = "memory.current" if self._unified else "memory.usage_in_bytes"
        return self._number(self._memory_root, cgroup, name) or 0

    def peak_memory_bytes(self, cgroup: str) -> int:
        name = "memory.peak" if self._unified else "memory.max_usage_in_bytes"
        # memory.peak came with Linux 5.19.
        return self._number(self._memory_root, cgroup, name) or self.memory_bytes(cgroup)

    def memory_kills(self, cgroup: str) -> int:
        """Cgroup v2 also counts the kills in a cgroup's children, and v1 does not."""
        name = "memory.events" if self._unified else "memory.oom_control"
        return self._number(self._memory_root, cgroup, name, "oom_kill") or 0

    def _number(self, hierarchy: Path, cgroup: str, file: str, key: str | None = None) -> int | None:
        try:
            text = (hierarchy / self._base / cgroup.lstrip("/") / file).read_text()
            return int(text if key is None else dict(line.split() for line in text.splitlines())[key])
        except (OSError, KeyError):
            return None

    def remove(self, parent: str) -> None:
        """Remove an empty parent where that is allowed. A slice is systemd's to remove."""
        if parent.endswith(_SLICE):
            return
        for hierarchy in [self._root] if self._unified else self._root.glob("*"):
            with suppress(OSError):
                (hierarchy / self._base / parent.lstrip("/")).rmdir()

    def remove_all(self) -> None:
        self.locate()
        parents = [folder.name for folder in (self._cpu_root / self._base).glob(f"{self._prefix}*")]
        for parent in parents:
            self.remove(parent)
        if (slices := [parent for parent in parents if parent.endswith(_SLICE)]) and os.geteuid() == 0:
            with suppress(OSError, subprocess.TimeoutExpired):
                subprocess.run(
                    ["systemctl", "stop", *slices], capture_output=True, timeout=_SYSTEMCTL_SECONDS
                )
