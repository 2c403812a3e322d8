"""Reads CPU and memory from the cgroup that is the parent of a slot's containers.

A container's own cgroup goes when it exits. Its parent stays and keeps the totals, so the parent's
counter after exit, less its counter before the start, is exact.
"""

import os
from contextlib import suppress
from pathlib import Path

_MAX_DEPTH = 6


class Cgroups:
    def __init__(self, root: Path, scope: str) -> None:
        self._root = root
        self._prefix = f"fairshare_{scope}_"
        self._unified = (root / "cgroup.controllers").exists()
        self._cpu_root = root if self._unified else root / "cpuacct"
        self._memory_root = root if self._unified else root / "memory"
        self._base = Path()

    def parent(self, slot: int, *, systemd: bool) -> str:
        """systemd reads a dash in a slice's name as nesting, so these names have none."""
        return f"{self._prefix}{slot}.slice" if systemd else f"/{self._prefix}{slot}"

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
        folder = self._cpu_root / self._base / cgroup.lstrip("/")
        try:
            if not self._unified:
                return int((folder / "cpuacct.usage").read_text())
            counters = dict(line.split() for line in (folder / "cpu.stat").read_text().splitlines())
            return int(counters["usage_usec"]) * 1000
        except OSError:
            return None

    def peak_memory_bytes(self, cgroup: str) -> int:
        folder = self._memory_root / self._base / cgroup.lstrip("/")
        # memory.peak came with Linux 5.19.
        for name in ("memory.peak", "memory.current") if self._unified else ("memory.max_usage_in_bytes",):
            with suppress(OSError):
                return int((folder / name).read_text())
        return 0

    def remove(self, parent: str) -> None:
        """Remove an empty parent where that is allowed. A slice is systemd's to remove."""
        if parent.endswith(".slice"):
            return
        for hierarchy in [self._root] if self._unified else self._root.glob("*"):
            with suppress(OSError):
                (hierarchy / self._base / parent.lstrip("/")).rmdir()

    def remove_all(self) -> None:
        self.locate()
        for parent in list((self._cpu_root / self._base).glob(f"{self._prefix}*")):
            self.remove(parent.name)
