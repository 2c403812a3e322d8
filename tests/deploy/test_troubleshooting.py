"""The troubleshooting page quotes messages that the product really has."""

import re

from tests.deploy.commands import REPOSITORY

FROM_LIBRARIES = {"Connection refused"}


def test_every_quoted_message_is_in_the_source():
    page = (REPOSITORY / "docs/troubleshooting.md").read_text()
    first_cells = re.findall(r"^\| (.*?) \|", page, re.MULTILINE)
    quoted = {message for cell in first_cells for message in re.findall(r"`(.*?)`", cell)}
    files = [file for folder in ("libs", "services") for file in (REPOSITORY / folder).rglob("*.py")]
    source = "".join(file.read_text() for file in files)

    def is_in_source(message):
        # Docker's failures are put together from a frame and what was being done.
        framed = re.fullmatch(r"(?:cannot|Docker failed to) (.*)", message)
        return message in source or (framed and f'_call("{framed[1]}"' in source)

    assert len(quoted) > 30
    assert {message for message in quoted if not is_in_source(message)} == FROM_LIBRARIES
