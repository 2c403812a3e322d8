"""Who a real dispatcher lets in, and how certificates change under running jobs."""

import shutil
import ssl
from datetime import timedelta

import grpc
import pytest

from fairshare.certs import DISPATCHER_NAME, Authority, write_atomically
from fairshare.dev.process import HOST
from fairshare.protocol import METHOD, SERVICE
from fairshare.protocol import worker_pb2 as pb
from fairshare.store.database import Database
from tests.support.systems import start_services
from tests.support.waiting import wait_until


async def _hello(address, ca, files, *, tls=True):
    pair = (files.key.read_bytes(), files.cert.read_bytes()) if files else ()
    credentials = grpc.ssl_channel_credentials(ca.read_bytes(), *pair)
    options = [("grpc.ssl_target_name_override", DISPATCHER_NAME), ("grpc.use_local_subchannel_pool", 1)]
    channel = (
        grpc.aio.secure_channel(address, credentials, options) if tls else grpc.aio.insecure_channel(address)
    )
    async with channel:
        work = channel.stream_stream(
            f"/{SERVICE}/{METHOD}", pb.AgentFrame.SerializeToString, pb.DispatcherFrame.FromString
        )
        hello = pb.Hello(agent="caller", instance="one", slot_sizes=["sm"])
        return await work(iter([pb.AgentFrame(hello=hello)]), timeout=30).read()


async def test_only_a_valid_agent_certificate_of_our_ca_is_heard(stage, certs, tmp_path):
    await stage.agent()
    ours, theirs = (
        Authority(shutil.copytree(certs.ca.parent, tmp_path / "ours")),
        Authority(tmp_path / "theirs"),
    )
    expired = ours.issue_agent("expired", timedelta(days=-1))
    refused = [(None, False), (None, True), (theirs.issue_agent(), True), (expired, True)]
    for files, tls in [*refused, (certs.dispatcher, True)]:
        with pytest.raises(grpc.aio.AioRpcError) as refusal:
            await _hello(stage.addresses[0], certs.ca, files, tls=tls)
        # A server that had read the Hello would have given a reason of its own.
        assert "failed to connect" in refusal.value.details() or "closed" in refusal.value.details().lower()
        assert "the agent closed" not in refusal.value.details()
    assert len(await stage.rows("SELECT FROM agents")) == 1


async def test_another_pools_agent_of_the_same_name_reaches_no_lease(stage, certs, tmp_path):
    owner, work = await stage.running()
    authority = Authority(shutil.copytree(certs.ca.parent, tmp_path / "certs"))
    stage.certs = type(certs)(authority, certs.dispatcher, authority.issue_agent("other-pool"))
    stranger, before = stage.new_agent(name=owner.name), await stage.snapshot()
    await stranger.connect(work)
    assert not await stranger.heartbeat(work, cpu_ms=2**60)
    assert not await stranger.finish(work, cpu_ms=2**60)
    assert await stage.snapshot() == before
    assert await owner.finish(work)


def test_the_ca_and_every_certificate_are_replaced_under_a_running_job(empty_system, tmp_path):
    system, go = start_services(empty_system), tmp_path / "go"
    command = ["sh", "-c", f"until [ -e {go} ]; do sleep 0.1; done"]
    system.apply({"job_types": {"wait": {"image": "none", "command": command}}})
    key = system.add_tenant("acme")
    path = "/v1/jobs/" + system.request("POST", "/v1/jobs", key=key, json={"type": "wait"}).json()["id"]
    wait_until(lambda: system.request("GET", path, key=key).json()["state"] == "running")

    old, new = system.certs, Authority(tmp_path / "new")
    write_atomically(old.ca, old.ca.read_bytes() + new.ca.read_bytes())
    for files, fresh in ((old.dispatcher, new.issue_dispatcher()), (old.agent, new.issue_agent())):
        write_atomically(files.key, fresh.key.read_bytes())
        write_atomically(files.cert, fresh.cert.read_bytes())
    write_atomically(old.ca, new.ca.read_bytes())

    served = ssl.get_server_certificate((HOST, system.dispatchers[0].port))
    assert ssl.PEM_cert_to_DER_cert(served) == ssl.PEM_cert_to_DER_cert(old.dispatcher.cert.read_text())
    # A newer epoch makes the agent reconnect while both processes run on.
    connections = system.agents[0].output().count('"connected"')
    wait_until(lambda: _void_streams(system))
    wait_until(lambda: system.agents[0].output().count('"connected"') > connections)
    go.touch()
    job = system.request("GET", f"{path}?wait=25", key=key).json()
    assert (job["state"], job["attempt"]) == ("completed", 1)


async def _void_streams(system):
    async with Database.open(system.database_url) as database, database.connection() as connection:
        return await connection.fetch("UPDATE agents SET epoch = epoch + 1 RETURNING id")
