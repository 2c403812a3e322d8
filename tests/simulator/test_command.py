import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from fairshare.cli.simulate import commands
from fairshare.errors import InvalidError

SAMPLE = Path(__file__).with_name("samples") / "jobs.csv"
HEADER = "tenant,submit_seconds,run_seconds"


@pytest.fixture
def simulate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def simulate(trace, *options, config="", slots="sm=1"):
        """Returns the JSON report and the rows of --out."""
        Path("trace.csv").write_text(trace)
        Path("config.toml").write_text(config)
        arguments = ["trace.csv", "--slots", slots, "--config", "config.toml", "--json", "--out", "out.csv"]
        result = CliRunner().invoke(commands, [*arguments, *options], catch_exceptions=False)
        return json.loads(result.stdout), list(csv.DictReader(Path("out.csv").read_text().splitlines()))

    return simulate


def test_the_report_on_a_case_worked_by_hand(simulate):
    document, _ = simulate(f"{HEADER}\nflood,0,100\nflood,0,100\nlate,50,20\n", "--policy", "sfq,fifo")
    sfq, fifo = (document["policies"][policy] for policy in ("sfq", "fifo"))
    assert sfq["tenants"]["flood"]["wait_seconds"] == {"mean": 60, "p50": 0, "p95": 120, "worst": 120}
    assert sfq["tenants"]["flood"]["longest_without_slot_seconds"] == 20
    assert (sfq["typical_wait_seconds"], fifo["typical_wait_seconds"], sfq["pool"]["use"]) == (55, 100, 1)
    late = fifo["tenants"]["late"]
    # It was due half the slot from 50 s to 200 s, and all of it for the last 20 s.
    assert (late["share_received"], late["share_due"]) == pytest.approx((20 / 220, 95 / 220), abs=1e-6)


def test_until_keeps_the_end_that_a_running_attempt_would_reach(simulate):
    document, rows = simulate(f"{HEADER}\n=cmd,5,100\nb,6,10\nc,99,10\n", "--until", "50")
    assert [",".join(row.values()) for row in rows] == ["1,'=cmd,sm,sm,5.000,5.000,105.000,completed"]
    assert ",".join(rows[0]) == "job,tenant,size,slot_size,submit_seconds,start_seconds,end_seconds,outcome"
    overall = document["policies"]["sfq"]["overall"]
    assert (overall["slot_seconds"], overall["waiting"], overall["wait_seconds"]["worst"]) == (45, 1, 44)


def test_the_baselines_order_as_named(simulate):
    trace = f"{HEADER}\n" + "a,0,100\n" * 3 + "b,1,10\n" * 3
    _, rows = simulate(trace, "--policy", "fifo", "--policy", "round-robin", "--policy", "usage")
    orders = {}
    for row in rows:
        orders[row["policy"]] = orders.get(row["policy"], "") + row["tenant"]
    assert orders == {"fifo": "aaabbb", "round-robin": "ababab", "usage": "abbbaa"}


@pytest.mark.parametrize(
    ("tier", "config", "at_once"),
    [
        ("", "", 40),
        ("gold", "", 16),
        ("gold", "[tenants.a]\ntier='free'", 2),
        ("", "tenants.a.max_running=3", 3),
    ],
)
def test_caps_come_from_the_config_then_the_trace(simulate, tier, config, at_once):
    _, rows = simulate(f"{HEADER},tier\n" + f"a,0,10,{tier}\n" * 50, config=config, slots="sm=40")
    assert sum(row["start_seconds"] == "0.000" for row in rows) == at_once


def test_timeouts_and_queue_limits_apply_only_when_configured(simulate):
    trace = f"{HEADER}\n" + "a,0,7200\n" * 3
    _, rows = simulate(trace, config="job_types.default.preemptible = true")
    assert [row["outcome"] for row in rows] == ["completed"] * 3
    document, rows = simulate(trace, config="limits.max_queued = 2\njob_types.default.timeout_seconds = 9")
    assert [(row["outcome"], row["end_seconds"]) for row in rows] == [
        ("timed_out", "9.000"),
        ("timed_out", "18.000"),
    ]
    assert document["policies"]["sfq"]["refused"] == 1


def test_a_job_that_fits_no_slot_is_counted_and_one_of_no_length_runs(simulate):
    document, rows = simulate(f"{HEADER},size\n$a,0,5,lg\n_b,0,0,sm\n", "--plot", "empty.png")
    assert (document["too_large"], [row["tenant"] for row in rows]) == (1, ["_b"])
    assert Path("empty.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--policy", "fifi"], "did you mean 'fifo'"),
        (["--slots", "xl=1"], "unknown size 'xl'"),
        (["--until", "nan"], "above 0"),
        (["--until", "5"], "after the first job"),
        (["--plot", "plot.gif"], "must end in .png"),
        (["--out", "trace.csv"], "another of this command's files"),
        (["--out", "missing/out.csv"], "there is no folder"),
        (["--out", "."], "cannot write"),
    ],
)
def test_bad_options_are_refused(simulate, options, message):
    with pytest.raises(InvalidError, match=message):
        simulate(f"{HEADER}\na,10,1\n", *options)


def test_the_same_input_gives_the_same_bytes(tmp_path):
    def run(hash_seed):
        out, plot = tmp_path / f"{hash_seed}.csv", tmp_path / f"{hash_seed}.svg"
        options = ["--slots", "sm=1,lg=1", "--policy", "sfq,drr,usage", "--out", out, "--plot", plot]
        command = [Path(sys.executable).with_name("fairshare"), "simulate", SAMPLE, *options]
        environment = os.environ | {"PYTHONHASHSEED": hash_seed, "COLUMNS": f"{hash_seed}0"}
        report = subprocess.run(command, env=environment, capture_output=True, check=True).stdout
        return report, out.read_bytes(), plot.read_bytes()

    first = run("4")
    assert first == run("9")
    assert b"Typical tenant's wait" in first[0]
