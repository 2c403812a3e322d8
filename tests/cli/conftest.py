import pytest

from tests.client.stage import admin, client, key, proxy, stage, tenant  # noqa: F401


@pytest.fixture
def signed_in(monkeypatch, request):
    """The variables that `fairshare dev` writes."""
    system = request.getfixturevalue("stage")
    monkeypatch.setenv("FAIRSHARE_URL", system.url)
    monkeypatch.setenv("FAIRSHARE_API_KEY", request.getfixturevalue("key"))
    monkeypatch.setenv("FAIRSHARE_ADMIN_TOKEN", system.admin_token)
    monkeypatch.delenv("FAIRSHARE_TENANT", raising=False)
