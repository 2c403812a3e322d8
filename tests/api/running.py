"""Jobs taken through a real dispatcher by agents that the test plays."""

JOB = {"type": "echo"}


async def submit(client, **fields):
    return (await client.post("/v1/jobs", json=JOB | fields)).raise_for_status().json()["id"]


async def submit_many(client, count, **fields):
    reply = await client.post("/v1/batches", json={"jobs": [JOB | fields] * count})
    return reply.raise_for_status().json()["job_ids"]


async def read(client, path, **parameters):
    reply = await client.get(path, params=parameters)
    assert reply.status_code == 200, reply.text
    return reply.json()


async def start(agent, slot=0):
    work = await agent.take(slot)
    assert await agent.start(work)
    return work
