"""One real system for many tests, each of which has tenants of its own."""

import secrets
from datetime import UTC, datetime, timedelta

import pytest

from fairshare.client import Admin, Client
from tests.client.proxy import running_proxy
from tests.support.databases import new_database
from tests.support.systems import bare_system, start_services

LATER = datetime.now(UTC) + timedelta(days=1)

_SCRIPTS = {
    "echo": 'cat "$FAIRSHARE_PAYLOAD" > "$FAIRSHARE_RESULT"; echo echoed',
    "fail": 'echo "try $FAIRSHARE_ATTEMPT"; exit 7',
    "sleep": "echo asleep; exec sleep 600",
    "shout": r"printf '\033]0;title\007\033[2J[bold]loud[/bold]\302\233\377\n'",
    # Goes on when the file that its payload names appears, and fails unless that is empty.
    "gate": """file=$(tr -d '"' < "$FAIRSHARE_PAYLOAD"); echo before
        until [ -e "$file" ]; do sleep 0.05; done; echo after; sleep 0.1; [ ! -s "$file" ]""",
}
JOB_TYPES = {
    name: {"image": "none", "command": ["sh", "-c", script], "max_attempts": 2, "retry_backoff_seconds": 0}
    for name, script in _SCRIPTS.items()
}


@pytest.fixture(scope="module")
def stage(tmp_path_factory, postgres_url, template_url):
    with (
        new_database(postgres_url, template_url) as url,
        bare_system(tmp_path_factory.mktemp("system"), url) as system,
    ):
        system.apply({"job_types": JOB_TYPES})
        yield start_services(system, "sm=4")


@pytest.fixture
def admin(stage):
    with Admin(stage.url, stage.admin_token) as admin:
        yield admin


@pytest.fixture
def tenant(admin):
    name = admin.put_tenant(f"tenant-{secrets.token_hex(4)}", tier="gold").name
    yield name
    admin.delete_tenant(name)


@pytest.fixture
def key(admin, tenant):
    return admin.create_key(tenant).key


@pytest.fixture
def client(stage, key):
    with Client(stage.url, key) as client:
        yield client


@pytest.fixture
def proxy(stage):
    with running_proxy(stage.apis[0]) as proxy:
        yield proxy
