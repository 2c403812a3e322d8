"""The agent's pure parts, and the readers that it shares with the rest of Fairshare."""

import base64
import codecs
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairshare.config.slots import parse_slots
from fairshare.errors import InvalidError, SetupError
from fairshare.json_limits import check_nesting
from fairshare_agent.docker.logins import login_for
from fairshare_agent.logs import LogBuffer
from fairshare_agent.sandbox.files import checked_json

seeded = settings(derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize("text", ["sm=2,lg=1", " sm = 2, lg=1, ", "sm=2 lg=1", "sm=2;md=0;lg=1"])
def test_slots_are_read_as_people_type_them(text):
    assert list(parse_slots(text).items()) == [("sm", 2), ("lg", 1)]


@pytest.mark.parametrize("text", ["", "4", "sm", "sm=-1", "sm=1.5", "sm=0", "sm=1,sm=2", "sm=" + "9" * 5_000])
def test_bad_slots_are_refused(text):
    with pytest.raises(InvalidError, match="slots: "):
        parse_slots(text)


def depth(value):
    if isinstance(value, dict):
        value = list(value.values())
    return 1 + max(map(depth, value), default=0) if isinstance(value, list) else 0


misleading = st.text('[]{}"\\é', max_size=6)


@seeded
@given(st.recursive(misleading, lambda inner: st.lists(inner) | st.dictionaries(misleading, inner)))
def test_nesting_is_counted_exactly(value):
    raw = json.dumps([value], ensure_ascii=False).encode()
    check_nesting(raw, depth([value]))
    with pytest.raises(InvalidError, match="nested"):
        check_nesting(raw, depth(value))


@pytest.mark.parametrize("raw", [b"[1.10, 1e999]", b"null", b'"\\u0000"', b"9" * 5_000])
def test_json_passes_unchanged_but_for_what_surrounds_it(raw):
    assert checked_json(codecs.BOM_UTF8 + raw + b"\r\n", 10_000, 64) == raw


@pytest.mark.parametrize(
    "raw",
    [
        b"NaN",
        b"01",
        b"[1,]",
        b"1\n2",
        b'"\0"',
        b'"\\x"',
        b'"\xff"',
        "1".encode("utf-16"),
        b"[" * 65 + b"]" * 65,
    ],
)
def test_bad_json_is_refused(raw):
    with pytest.raises(InvalidError):
        checked_json(raw, 10_000, 64)


@seeded
@given(
    st.lists(st.tuples(st.integers(1, 30_000), st.booleans()), max_size=20), st.randoms(use_true_random=True)
)
def test_log_pieces_are_true_disjoint_and_cover_the_head_and_tail(writes, rng):
    limit, buffer, whole, pieces = 40_000, LogBuffer(40_000), b"", []
    for size, flush in writes:
        whole += (data := rng.randbytes(size))
        buffer.write(data)
        pieces += buffer.flush() if flush else []
    pieces += buffer.flush(final=True)

    sent = [at for offset, data in pieces for at in range(offset, offset + len(data))]
    assert all(whole[offset : offset + len(data)] == data for offset, data in pieces)
    assert len(sent) == len(set(sent)) <= 1.5 * limit + 4_096 * len(writes)
    assert {*range(len(whole))[:limit], *range(len(whole))[-limit // 2 :]} <= set(sent)


@pytest.fixture
def docker_config(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    return tmp_path / "config.json"


@pytest.mark.parametrize(
    ("image", "login"),
    [
        ("python", {"username": "hub", "password": "a:b"}),
        ("team/tool:1", {"username": "hub", "password": "a:b"}),
        ("registry.test:5000/tool@sha256:00", {"identitytoken": "t"}),
        ("registry.test/tool", None),
        ("localhost/tool", None),
    ],
)
def test_a_login_goes_only_to_its_own_registry(docker_config, image, login):
    auths = {
        "https://index.docker.io/v1/": {"auth": base64.b64encode(b"hub:a:b").decode()},
        "registry.test:5000": {"identitytoken": "t"},
    }
    docker_config.write_text(json.dumps({"auths": auths}), "utf-8-sig")
    assert login_for(image) == login


@pytest.mark.parametrize(
    ("text", "cause"),
    [("{", "config file"), ("[]", "config file"), ('{"credsStore": "absent"}', "docker-credential-absent")],
)
def test_a_broken_docker_config_is_named(docker_config, text, cause):
    docker_config.write_text(text)
    with pytest.raises(SetupError, match=cause):
        login_for("registry.test/tool")
