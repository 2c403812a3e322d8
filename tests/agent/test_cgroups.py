"""The meter, against imitations of each layout of cgroup folders."""

from types import SimpleNamespace

import pytest

from fairshare_agent.docker.cgroups import Cgroups, container_cgroup
from fairshare_agent.docker.meter import Accounting, Meter
from fairshare_agent.sandbox.interface import Usage

LIMIT_BYTES = 9_000


def write_cgroup(root, unified, path, cpu_ms=0, peak_bytes=0, held_bytes=0, kills=0):
    files = {
        f"cpuacct/{path}/cpuacct.usage": cpu_ms * 10**6,
        f"memory/{path}/memory.max_usage_in_bytes": peak_bytes,
        f"memory/{path}/memory.usage_in_bytes": held_bytes,
        f"memory/{path}/memory.oom_control": f"oom_kill_disable 0\nunder_oom 0\noom_kill {kills}",
    }
    if unified:
        files = {
            "cgroup.controllers": "cpu memory",
            f"{path}/cpu.stat": f"usage_usec {cpu_ms * 1000}\nuser_usec 1\nsystem_usec 1",
            f"{path}/memory.peak": peak_bytes,
            f"{path}/memory.current": held_bytes,
            f"{path}/memory.events": f"max 9\noom 9\noom_kill {kills}",
        }
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{content}\n")


@pytest.mark.parametrize("unified", [False, True])
@pytest.mark.parametrize("nest", [".", "kubepods/pod1/sidecar"])
@pytest.mark.parametrize("systemd", [False, True])
async def test_a_parent_that_stays_gives_each_job_its_own_figures(tmp_path, unified, nest, systemd):
    write_cgroup(tmp_path, unified, "unrelated", 9, 9)
    accounting = Accounting(Cgroups(tmp_path, "scope"))
    parent = accounting.cgroups.placement(3, systemd=systemd)["CgroupParent"]
    path = f"{nest}/{parent}"

    async def run(own, **parents):
        meter = Meter(accounting, parent, SimpleNamespace(id="c0ffee"), LIMIT_BYTES)
        write_cgroup(tmp_path, unified, path, **parents)
        write_cgroup(tmp_path, unified, container_cgroup(path, "c0ffee"), **own)
        await meter.begin()
        usage = meter.read()
        meter.close()
        return usage

    assert await run({"peak_bytes": 4_000}, cpu_ms=300, peak_bytes=5_000) == Usage(300, 5_000)
    assert await run({"peak_bytes": 700}, cpu_ms=1_000, peak_bytes=5_000, held_bytes=600) == Usage(700, 700)
    # The 600 bytes of cached files that the last job left are not this job's.
    assert await run({}, cpu_ms=1_000, peak_bytes=8_000) == Usage(0, 7_400)
    killed = Usage(0, LIMIT_BYTES, out_of_memory=True)
    assert await run({}, cpu_ms=1_000, peak_bytes=9_100, kills=1) == killed
    assert await run({}, cpu_ms=1_000, peak_bytes=9_100, kills=1) == Usage()
    assert await run({"peak_bytes": 9_100, "kills": 1}, cpu_ms=1_000, peak_bytes=9_100, kills=1) == killed


async def test_parents_are_found_again_when_a_restarted_engine_moves_them(tmp_path):
    accounting = Accounting(Cgroups(tmp_path, "scope"))
    parent = accounting.cgroups.placement(0, systemd=False)["CgroupParent"]
    write_cgroup(tmp_path, False, f"pod/first{parent}", 1, 1)
    assert await accounting.sees(parent)

    (tmp_path / "cpuacct/pod/first").rename(tmp_path / "cpuacct/pod/second")
    assert await accounting.sees(parent)
