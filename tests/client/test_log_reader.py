"""Resuming a log whose middle may have been cut since it was first read."""

import random

import pytest

from fairshare.client.streams import LogReader

LOG = b"".join(b"[%03d]\n" % line for line in range(100))


def cut(start, end):
    return LOG[:start] + b"\n[fairshare: %d bytes left out]\n" % (end - start) + LOG[end:]


def read(connections, seed):
    reader, rng, output = LogReader(1), random.Random(seed), b""
    for body in connections:
        reader.restart()
        while body:
            size = rng.randint(1, 40)
            output, body = output + b"".join(reader.feed(body[:size])), body[size:]
    return output + b"".join(reader.end())


@pytest.mark.parametrize(
    ("connections", "expected"),
    [
        ([LOG[:103], LOG[:50], b"", LOG], LOG),
        ([LOG[:400], cut(100, 300)], LOG),
        ([LOG[:200], cut(100, 300)], cut(200, 300)),
        ([LOG[:100], cut(100, 300)], cut(100, 300)),
        ([LOG[:50], cut(100, 300)], cut(100, 300)),
        ([cut(100, 300)[:110], cut(100, 300)], LOG[:100] + b"\n" + cut(101, 300)[101:]),
        ([cut(100, 300)[:-100], cut(100, 400)], cut(100, 300)),
        ([b"ends with [fairshare: 12"], b"ends with [fairshare: 12"),
    ],
    ids=["whole", "cut behind", "cut around", "cut at", "cut ahead", "broken mark", "cut grew", "no mark"],
)
def test_nothing_is_repeated_and_every_gap_is_marked(connections, expected):
    assert {read(connections, seed) for seed in range(20)} == {expected}
