import re
from pathlib import Path

import pytest

from fairshare_api import console
from tests.api.harness import running_replica

STATIC = Path(console.__file__).with_name("static")
TYPES = {".js": "javascript", ".css": "text/css", ".svg": "image/svg+xml", ".html": "text/html"}


@pytest.fixture
async def visitor(database_url):
    async with running_replica(database_url) as replica:
        yield replica.client()


async def test_every_file_is_served_under_the_policy_and_revalidated(visitor):
    files = {f"/console/{file.relative_to(STATIC)}": file for file in STATIC.rglob("*.*")}
    for path, file in (files | {"/console": STATIC / "index.html"}).items():
        reply = await visitor.get(path)
        assert reply.content == file.read_bytes()
        assert TYPES[file.suffix] in reply.headers["Content-Type"]
        assert reply.headers["Cache-Control"] == "no-cache"
        sources = set(re.findall(r"[\w-]+-src ([^;]+)", reply.headers["Content-Security-Policy"]))
        assert sources == {"'none'", "'self'"}
        assert (await visitor.get(path, headers={"If-None-Match": reply.headers["ETag"]})).status_code == 304


async def test_a_trailing_slash_leads_to_the_page_and_nothing_else_is_served(visitor):
    assert (await visitor.get("/console/", follow_redirects=True)).url.path == "/console"
    for path in ("nothing.js", "views", "%2e%2e/serving.py", "%00", "x" * 5_000):
        assert (await visitor.get(f"/console/{path}")).status_code == 404, path
