"""What the gateway refuses, with its caches filled by hand."""

import pytest
from aiohttp.test_utils import TestClient, TestServer
from yarl import URL

from rollcage.agent_client import tokens
from rollcage.agent_client.access import Access
from rollcage.agent_client.link import new_session
from rollcage.gateway import main
from rollcage.kube.cache import Cache
from rollcage.results.store import Store
from tests.unit.builders import pod

READ, WRITE = tokens.for_reading_results(b"a"), tokens.for_writing_results(b"a")
RECORD = "step/20300101000000-u/records/e.json"


def named(obj, namespace, name, **metadata):
    identity = {"namespace": namespace, "name": name, "uid": name, "resourceVersion": "1"}
    return obj | {"metadata": identity | metadata}


@pytest.fixture
async def ask(tmp_path):
    pods, secrets = Cache(dict), Cache(dict)
    for namespace in "ab":
        data = Access.derive(namespace.encode(), "system", "gateway").secret_data()
        secrets.put(named({"data": data}, namespace, "rollcage-access"))
    on_host = named(
        pod(), "a", "host", annotations={"rollcage.dev/token-sha256": tokens.digest("t")}
    )
    on_host["spec"]["hostNetwork"] = True
    pods.put(main.as_target(on_host))
    pods.put(main.as_target(named(pod(), "a", "no-hash")))
    async with new_session() as session:
        app = main.application(session, Store(str(tmp_path)), pods, Cache(dict), secrets)
        async with TestClient(TestServer(app)) as client:

            async def ask(method, path, token, data=None):
                url = URL(f"{client.make_url('/v1')}/{path}", encoded=True)
                headers = {"X-Rollcage-Token": token}
                async with client.session.request(method, url, headers=headers, data=data) as reply:
                    return reply.status, await reply.read()

            yield ask


async def test_results_are_written_by_one_token_and_read_by_another(ask):
    assert (await ask("PUT", f"results/a/{RECORD}", WRITE, b'{"n": 1}'))[0] == 200
    assert (await ask("PUT", f"results/a/{RECORD.replace('2030', '2029')}", WRITE, b"{}"))[0] == 200
    assert await ask("GET", "results/a/step", READ) == (200, b'{"n": 1}\n')
    assert await ask("GET", "results/a/ste", READ) == (200, b"")
    assert (await ask("GET", "results/a/step/x/none", READ))[0] == 404


@pytest.mark.parametrize(
    ("method", "path", "token", "status"),
    [
        ("PUT", f"results/a/{RECORD}", READ, 401),
        ("DELETE", f"results/a/{RECORD}", READ, 401),
        ("GET", "results/a/step", "", 401),
        ("GET", "results/a/step/20300101000000-u/checkpoints/e/attempt-0-0", READ, 401),
        ("GET", "results/b/step", WRITE, 401),
        ("GET", "results/a/%2e%2e/b/step", READ, 404),
        ("GET", "results/a/x%2f..%2f..%2fb/step", READ, 404),
        ("GET", "sandboxes/a/unknown/v1/journal", "t", 401),
        ("GET", "sandboxes/a/no-hash/v1/journal", "", 401),
        ("GET", "sandboxes/a/host/v1/journal", "t", 503),
        ("POST", "verifiers/a/unknown/classify", "t", 401),
    ],
)
async def test_refusals(ask, method, path, token, status):
    assert (await ask(method, path, token))[0] == status
