async def test_probes_and_the_document_need_no_key(api):
    for path in ("/healthz", "/readyz", "/openapi.json"):
        assert (await api.client().get(path)).status_code == 200
    assert (await api.client().get("/v1/jobs")).status_code == 401
