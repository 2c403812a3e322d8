"""An agent that cannot start says why in one line."""

from types import SimpleNamespace

import pytest

from fairshare.dev.process import free_port
from fairshare.errors import SetupError
from fairshare_agent.sandbox import home
from tests.agent.harness import AgentProcess


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({}, "--runtime process"),
        ({"slots": "many"}, "sm=2,lg=1"),
        ({"dispatchers": "localhost"}, "FAIRSHARE_DISPATCHERS"),
        ({"agent_key": __file__}, "fairshare certs"),
    ],
)
async def test_a_fault_is_one_line_with_its_remedy(certs, tmp_path, settings, advice):
    nowhere = SimpleNamespace(certs=certs, address=f"127.0.0.1:{free_port()}")
    env = {"DOCKER_HOST": f"unix://{tmp_path}/no", "DOCKER_CONTEXT": "default"}
    async with AgentProcess(nowhere, tmp_path, env, **settings) as agent:
        assert await agent.process.wait() == 1
    [line] = agent.output.splitlines()
    assert (advice in line, agent.homes) == (True, [])


async def test_a_second_agent_of_one_identity_waits_and_is_then_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(home, "_WAIT_SECONDS", 0.1)
    async with home.claim_home("scope", "one") as first:
        with pytest.raises(SetupError, match="another --name"):
            async with home.claim_home("scope", "one"):
                pass
        assert first.folder.exists()
    async with home.claim_home("scope", "one") as second:
        assert second.folder.exists()
