"""What a job may write to `$FAIRSHARE_ERROR`, and what its caller is then told."""

import codecs

import pytest

from fairshare_agent.sandbox.error_file import OwnError, read_error_file
from fairshare_agent.sandbox.failure import describe_failure


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        (b"", OwnError()),
        (b'{"message": null, "retry": null, "stack": []}', OwnError()),
        (codecs.BOM_UTF8 + '{"message": " é\\n"}\r\n'.encode(), OwnError(message="é")),
        (b'{"code": "E_AUTH", "retry": false}', OwnError(code="E_AUTH", retry=False)),
        (b'{"code": 18446744073709551617}', OwnError(code="18446744073709551617")),
        (b'{"retry_after_seconds": "30"}', OwnError(retry_after_ms=30_000)),
        (b'{"retry_after_seconds": 0}', OwnError(retry_after_ms=0)),
        (b'{"retry_after_seconds": 1e999}', OwnError(retry_after_ms=86_400_000)),
    ],
)
def test_every_field_is_optional(raw, expected):
    assert read_error_file(raw, 64) == expected


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("code", "true"),
        ("code", "9" * 5_000),
        ("retry", '"false"'),
        ("retry_after_seconds", "-1"),
        ("retry_after_seconds", '"soon"'),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_field_is_named_and_spoils_no_other(name, value):
    own = read_error_file(f'{{"message": "no page", "{name}": {value}}}'.encode(), 64)
    error = describe_failure(2, own, b"", [])
    assert (own.code, own.retry, own.retry_after_ms) == ("", True, None)
    assert error.startswith(f"exited with code 2; its FAIRSHARE_ERROR file is faulty: {name} is not")
    assert error.endswith("it says: no page")


@pytest.mark.parametrize("raw", [b'"s3cret"', b'["s3cret"]', b"s3cret", b'{"message": ["s3cret"]}', b"\xff"])
def test_a_file_of_another_shape_is_not_copied(raw):
    error = describe_failure(2, read_error_file(raw, 64), b"", [])
    assert ("is faulty" in error, "s3cret" in error) == (True, False)
