from tests.client.stage import admin, client, key, proxy, stage, tenant  # noqa: F401
