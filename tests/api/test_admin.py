import asyncio
import json

from fairshare.signing import spell_secret
from tests.api.harness import ECHO, running_replica
from tests.api.running import JOB, read, start, submit
from tests.support.waiting import eventually


async def test_put_replaces_a_plan_and_patch_changes_only_what_it_names(api):
    async def change(method, **body):
        tenant = (await api.admin.request(method, "/v1/admin/tenants/acme", json=body)).json()
        return tenant["tier"], tenant["multiplier"], tenant["max_running"]

    assert await change("PUT", tier="free", multiplier=2, max_running=5) == ("free", 2, 5)
    assert await change("PATCH", tier="gold") == ("gold", 2, 5)
    assert await change("PATCH", max_running=None) == ("gold", 2, None)
    assert await change("PATCH", max_running=False) == ("gold", 2, None)
    assert await change("PUT", tier="silver") == ("silver", 1, None)
    for name in ("c", "b"):
        await api.tenant(name)
    first = await read(api.admin, "/v1/admin/tenants", limit=2)
    rest = await read(api.admin, "/v1/admin/tenants", cursor=first["next_cursor"])
    assert [tenant["name"] for tenant in first["items"] + rest["items"]] == ["acme", "b", "c"]


async def test_what_get_shows_can_be_edited_and_put_back(api, acme):
    for path in ("/v1/admin/tenants/acme", "/v1/admin/job-types/echo"):
        edited = await read(api.admin, path) | {"paused": True}
        assert (await api.admin.put(path, json=edited)).json() == edited == await read(api.admin, path)


async def test_bad_settings_are_refused_with_their_cause(api, acme, tmp_path):
    (tmp_path / "schema.json").write_text("{}")
    for call, body, cause in [
        *(("PUT tenants/a", {"tier": "gold", "multiplier": n}, "multiplier") for n in (0, -1, 1e300)),
        ("PUT tenants/a", {"tier": "gold", "multiplier": float("nan")}, "not JSON"),
        ("PUT tenants/a", {"tier": "glod"}, "did you mean 'gold'"),
        ("PUT tenants/a", {"tier": "gold", "max_runing": 1}, "did you mean 'max_running'"),
        ("PUT tenants/a", {"tier": "\ud800"}, "not JSON"),
        ("PUT tenants/x%00y", {"tier": "gold"}, "name"),
        ("PUT tenants/=1+1", {"tier": "gold"}, "name"),
        ("PATCH tenants/acme", {"tier": None}, "tier"),
        ("PATCH tenants/acme", {"multiplier": 0}, "multiplier"),
        ("PATCH tenants/nobody", {}, "no tenant"),
        ("PUT job-types/a", ECHO | {"command": ["x\0y"]}, "command"),
        ("PUT job-types/a", ECHO | {"size": "xl"}, "unknown size"),
        ("PATCH job-types/echo", {"size": "lg", "max_size": "sm"}, "smaller"),
        ("PATCH job-types/echo", {"size": "sm", "max_size": "sm", "escalate": True}, "escalate"),
        ("PUT job-types/a", ECHO | {"payload_schema": {"type": "thing"}}, "payload_schema.type"),
        ("PUT job-types/a", ECHO | {"payload_schema": {"pattern": "(?=a)"}}, "payload_schema"),
        (
            "PUT job-types/a",
            ECHO | {"payload_schema": {"$ref": (tmp_path / "schema.json").as_uri()}},
            "payload_schema",
        ),
    ]:
        method, path = call.split()
        refused = await api.admin.request(method, f"/v1/admin/{path}", content=json.dumps(body))
        assert refused.is_client_error and cause in refused.json()["detail"], (call, refused.text)


async def test_a_schema_never_fetches_a_reference(api):
    callers = []
    async with await asyncio.start_server(
        lambda _, writer: callers.append(writer.close()), "127.0.0.1"
    ) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/schema"
        for keyword in ("$ref", "$schema"):
            body = ECHO | {"payload_schema": {keyword: url}}
            assert (await api.admin.put("/v1/admin/job-types/a", json=body)).status_code == 422
    assert not callers


async def test_a_tenant_sees_only_the_types_that_it_may_use_and_none_of_their_secrets(api, acme):
    await api.job_type(env={"TOKEN": "hidden"}, max_size="md")
    await api.job_type("premium", tiers=["diamond"])
    offers = await acme.get("/v1/job-types")
    assert [(offer["name"], offer["sizes"]) for offer in offers.json()["items"]] == [("echo", ["sm", "md"])]
    assert "hidden" not in offers.text
    [(secret,)] = await api.sql("SELECT prepare_secret FROM policy")
    assert await read(api.admin, "/v1/admin/prepare-secret") == {"secret": spell_secret(secret)}


async def test_a_key_is_stored_hashed_and_its_revocation_reaches_every_replica(api, acme, database_url):
    issued = (await api.admin.post("/v1/admin/tenants/acme/keys")).json()
    assert issued["key"] not in str(await api.sql("SELECT k::text, encode(hash, 'escape') FROM api_keys k"))
    async with running_replica(database_url) as second:
        here, there = api.client(issued["key"]), second.client(issued["key"])
        await read(here, "/v1/jobs"), await read(there, "/v1/jobs")
        await api.admin.delete(f"/v1/admin/tenants/acme/keys/{issued['id']}")
        assert (await here.get("/v1/jobs")).status_code == 401

        async def refused_there():
            return (await there.get("/v1/jobs")).status_code == 401

        await eventually(refused_there)
    keys = (await read(api.admin, "/v1/admin/tenants/acme/keys"))["items"]
    assert [key["id"] for key in keys if key["revoked_at"]] == [issued["id"]]
    await read(acme, "/v1/jobs")


async def test_an_app_key_acts_for_the_tenant_that_it_names(api, acme):
    issued = (await api.admin.post("/v1/admin/app-keys")).json()
    app = api.client(issued["key"])
    assert (await app.put("/v1/admin/tenants/new", json={"tier": "free"})).status_code == 200
    assert (await api.client(issued["key"], "new").post("/v1/jobs", json=JOB)).json()["tenant"] == "new"
    assert (await app.post("/v1/jobs", json=JOB)).json()["code"] == "tenant_required"
    assert (await api.client(issued["key"], "nobody").post("/v1/jobs", json=JOB)).status_code == 404
    assert (await acme.get("/v1/jobs", headers={"Fairshare-Tenant": "new"})).status_code == 403
    assert (await app.delete(f"/v1/admin/tenants/acme/keys/{issued['id']}")).status_code == 404
    await api.admin.delete(f"/v1/admin/app-keys/{issued['id']}")
    assert (await app.get("/v1/admin/tenants")).status_code == 401


async def test_a_drained_worker_gets_no_jobs_until_it_is_resumed(api, acme, stage):
    agent = await stage.agent("sm", "lg")
    [worker] = (await read(api.admin, "/v1/admin/workers"))["items"]
    assert (worker["state"], [slot["size"] for slot in worker["slots"]]) == ("connected", ["sm", "lg"])
    assert (await api.admin.post(f"/v1/admin/workers/{worker['id']}/drain")).json()["state"] == "draining"
    job = await submit(acme)
    await agent.send(ready=[0])
    await agent.sync()
    assert (await read(acme, f"/v1/jobs/{job}"))["state"] == "queued"

    await api.admin.post(f"/v1/admin/workers/{worker['id']}/resume")
    await start(agent)
    await agent.disconnect()

    async def suspect():
        [worker] = (await read(api.admin, "/v1/admin/workers"))["items"]
        return worker["state"] == "suspect" and worker["slots"][0]

    slot = await eventually(suspect)
    assert (slot["state"], slot["tenant"], slot["job_id"], slot["type"]) == ("running", "acme", job, "echo")


async def test_settings_that_a_newer_version_stored_stop_nothing(api, acme, stage):
    await api.sql("""UPDATE job_types SET spec = (spec::jsonb || '{"gpus": 0}')::json""")
    await api.sql(
        "UPDATE policy SET settings = jsonb_set(settings::jsonb, '{scheduler,newer}', 'true')::json"
    )
    await api.job_type("another")

    job = (await acme.post("/v1/jobs", json={"type": "echo"})).json()["id"]
    assert (await (await stage.agent()).take()).job == job
