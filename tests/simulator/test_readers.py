import gzip
from pathlib import Path

import pytest

from fairshare.config.policy import PolicySettings
from fairshare.errors import InvalidError
from fairshare.simulator.readers import read_trace
from fairshare.simulator.trace import Job, Plan

SAMPLES = Path(__file__).with_name("samples")
CSV, SWF, SACCT = ((SAMPLES / name).read_text("utf-8") for name in ("jobs.csv", "cluster.swf", "sacct.txt"))
HEADER = "tenant,submit_seconds,run_seconds"


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "trace"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_trace(path, PolicySettings())

    return read


def test_csv(read):
    trace = read(CSV)
    assert trace.jobs[0] == Job("1", "acme", 0, 1_200_500, 1_100_250, 900_000, "sm", "convert")
    assert trace.jobs[4] == Job("5", "globex", 1_501_000, 5_000, 5_000, None, None, "convert")
    assert trace.plans == {"acme": Plan("gold"), "café": Plan("free", 1), "globex": Plan()}


def test_standard_workload_format(read):
    trace = read(gzip.compress(SWF.encode()))
    assert trace.jobs == [
        Job("1", "7", 0, 3_600_000, 3_600_000, 7_200_000),
        Job("3", "8", 20_000, 90_500, 90_500),
        Job("5", "unknown", 40_000, 700_000, 700_000, 600_000),
    ]
    assert trace.skipped == 2


def test_a_comment_in_another_encoding_changes_nothing(read):
    assert read("; Acknowledge: Umeå\n".encode("latin-1") + SWF.encode()) == read(SWF)


def test_sacct(read):
    trace = read(SACCT)
    assert trace.jobs == [
        Job("101", "ada", 0, 93_784_000, 93_784_000, 172_800_000),
        Job("102_1", "bob", 60_000, 600_000, 600_000),
        Job("104", "ada", 420_000, 90_000, 90_000, 1_800_000),
    ]
    assert trace.skipped == 2


@pytest.mark.parametrize(
    "columns_and_row",
    [
        "ElapsedRaw|TimelimitRaw|\nada|1709283600|90|30|",
        "Start|End|Timelimit\nada|2024-03-01 09:00:00|2024-03-01T09:08:00|2024-03-01T09:09:30|00:30:00",
    ],
)
def test_sacct_with_other_columns(read, columns_and_row):
    (job,) = read(f"User|Submit|{columns_and_row}\n").jobs
    assert (job.tenant, job.run_ms, job.declared_ms) == ("ada", 90_000, 1_800_000)


@pytest.mark.parametrize("sample", [CSV, SWF, SACCT], ids=["csv", "swf", "sacct"])
def test_a_byte_order_mark_crlf_and_empty_lines_change_nothing(read, sample):
    assert read("\ufeff" + sample.replace("\n", "\r\n\r\n")) == read(sample)


@pytest.mark.parametrize(
    "variant",
    [
        CSV.replace(",", ";").replace(".", ","),
        CSV.replace(",", "\t"),
        CSV.replace(",", ", "),
        CSV.replace("gold", "Gold").replace("submit_seconds", "Submit Seconds"),
        CSV.replace("é", "e\u0301", 1),
        f"Jobs by tenant\ntenant,March\n,,,\n{CSV},,,\n# the end\n{CSV.splitlines()[0]}\n",
    ],
    ids=["semicolons", "tabs", "spaces", "case", "decomposed", "title"],
)
def test_a_csv_as_people_save_it(read, variant):
    assert read(variant) == read(CSV)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (HEADER, "has no job that ran"),
        ("a,b\n1,2", "not a known kind of trace"),
        ("tenant,run_seconds\na,1", "line 1: no column named submit_seconds"),
        (f"{HEADER},est_cpu_second\na,0,1,1", "did you mean 'est_cpu_seconds'"),
        (f"{HEADER},tenant\na,0,1,b", "'tenant' appears twice"),
        (f"{HEADER}\na,0,1\n\na,soon,1", "line 4: submit_seconds is 'soon'"),
        (f"{HEADER}\na,0,-1", "line 2: run_seconds is '-1'"),
        (f"{HEADER}\na,0,nan", "line 2: run_seconds is 'nan'"),
        (f"{HEADER}\na,0", "line 2: run_seconds is empty"),
        (f"{HEADER}\na,0,1,5", "line 2: 4 values under 3 columns"),
        (f'{HEADER}\na,0,"1,200"', "could mark decimals or thousands"),
        (f"{HEADER}\n\x1b[2J,0,1", "printable"),
        (f"{HEADER}\na,0,1\nTotal,0,1", "line 3: this looks like a row of totals"),
        (f"{HEADER},tier\na,0,1,gould", "line 2: unknown tier 'gould'; did you mean 'gold'"),
        (f"{HEADER},tier\na,0,1,gold\na,0,1,free", "line 3: 'a' has tier free here and gold above"),
        (f"{HEADER},max_running\na,0,1,0", "line 2: max_running is 0"),
        pytest.param(f"{HEADER}\n{'a' * 200_000}", "line 2 has 100,000 characters", id="long line"),
        (SWF + "6 500050 0 10", "line 8: 4 fields"),
        (SWF.replace("3600", "1h"), "line 3: the run time"),
        (SACCT.replace("1-02:03:04", "a day"), "line 2: Elapsed is 'a day'"),
        ("JobID|Elapsed|State\n1|00:01:00|COMPLETED", "no User column; export with `sacct"),
        (CSV.encode("utf-16"), "save it as UTF-8"),
        (f"{HEADER}\ncafé,0,1".encode("latin-1"), "line 2: tenant is not UTF-8"),
        pytest.param(gzip.compress(CSV.encode())[:-20], "damaged or cut short", id="cut gzip"),
    ],
)
def test_bad_input_is_refused_with_its_line_and_cause(read, content, message):
    with pytest.raises(InvalidError, match=message):
        read(content)
