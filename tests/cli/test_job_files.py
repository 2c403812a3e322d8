"""Files of jobs and payloads, as people save them."""

import msgspec
import pytest

from fairshare.cli.job_files import MAX_CHARACTERS, read_json, read_parts
from fairshare.client import NewJob
from fairshare.errors import InvalidError

CLEAN = '{"payload":{"name":"Zoë\u2028","n":1.10},"labels":{"b":"line"}}\n{"type":"other","priority":0}\n'
DEFAULTS = NewJob("echo", priority=5, labels={"a": "flag", "b": "flag"})


def parts_of(tmp_path, content, defaults=DEFAULTS):
    path = tmp_path / "jobs.jsonl"
    path.write_bytes(content)
    return list(read_parts(str(path), defaults, 1_000, ""))


def test_a_line_overrides_the_options(tmp_path):
    [part] = parts_of(tmp_path, CLEAN.encode())

    assert [(job.type, job.priority, job.labels["b"]) for job in part.jobs] == [
        ("echo", 5, "line"),
        ("other", 0, "flag"),
    ]
    assert '"payload":{"name":"Zoë\u2028","n":1.10}' in msgspec.json.encode(part.jobs).decode()


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\n \n\ufeff").replace(":", ": ").encode(),
        CLEAN.rstrip().replace(":0", ":0.0").encode(),
    ],
    ids=["BOM and CRLF", "CR", "UTF-16", "spaced and joined", "from a data frame"],
)
def test_how_a_file_was_saved_changes_neither_jobs_nor_key(tmp_path, saved):
    [part], [clean] = parts_of(tmp_path, saved), parts_of(tmp_path, CLEAN.encode())

    assert (part.key, part.jobs) == (clean.key, clean.jobs)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\n", "holds no jobs"),
        (b"```json\n{}", "line 1: .* at '```json'"),
        (b"[{}, {}]", "each line must be one job"),
        (b'{"type": "a"}\n{"n": 1}', "line 2: .*unknown field `n`"),
        (b'{"payload": 1}', 'line 1 has no "type"'),
        ('{"payload": "Zoë"}'.encode("cp1252"), "not UTF-8"),
        (b'{"payload":' + b"[" * 100_000, "nested too deeply"),
        (b"1" * (MAX_CHARACTERS + 1), "line 1 is longer than"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_the_cause(tmp_path, content, cause):
    with pytest.raises(InvalidError, match=cause):
        parts_of(tmp_path, content, NewJob(""))


def test_large_jobs_make_smaller_batches_each_with_its_own_key(tmp_path):
    parts = parts_of(tmp_path, (b'{"payload":"%s"}\n' % (b"x" * 250_000)) * 40)

    assert [len(part.jobs) for part in parts] == [17, 17, 6]
    assert len({part.key for part in parts}) == 3


def test_a_payload_comes_from_text_or_a_file(tmp_path):
    (tmp_path / "payload.json").write_text("1.10\r\n", encoding="utf-16")

    assert bytes(read_json(f"@{tmp_path}/payload.json")) == bytes(read_json("1.10")) == b"1.10"
    with pytest.raises(InvalidError, match="or as @FILE"):
        read_json("payload.json")
    with pytest.raises(InvalidError, match="No such file"):
        read_json(f"@{tmp_path}/missing.json")
