import pytest

from fairshare.dev.system import LocalSystem
from tests.released.releases import COMMITS, Release
from tests.released.work import SETTINGS
from tests.support.requirements import require_program


@pytest.fixture(scope="session", params=COMMITS)
def release(request, tmp_path_factory):
    require_program("git")
    return Release(COMMITS[request.param], tmp_path_factory.mktemp("release"))


@pytest.fixture
def released_system(release, empty_database_url, tmp_path):
    """No service yet, on a database that only the release has written to."""
    (tmp_path / "settings.toml").write_text(SETTINGS)
    release.fairshare("migrate", FAIRSHARE_DATABASE_URL=empty_database_url)
    release.fairshare("apply", tmp_path / "settings.toml", FAIRSHARE_DATABASE_URL=empty_database_url)
    system = LocalSystem(tmp_path / "system", empty_database_url)
    system.env["FAIRSHARE_WEBHOOK_ALLOWED_NETWORKS"] = "127.0.0.0/8"
    with system:
        yield system
    for service in system.services:
        print(f"--- {service.log}\n{service.output()[-4_000:]}")
