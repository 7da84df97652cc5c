"""Verifier pools that exist as soon as they are named, and give the script's scores."""

import asyncio
import json
import math

from aiohttp import web
from aiohttp.typedefs import Handler

from rollcage.agent_client.link import Refused
from rollcage.api import names
from rollcage.api.base import Json
from rollcage.api.sandbox.reward import InputFormat, VerifierReward
from rollcage.kube import kinds
from rollcage.kube.cache import Key, key_of
from rollcage.testing.player import OPERATOR, Player, Playing
from rollcage.testing.script import ScriptError, as_number
from rollcage.verifier.client import MAX_INPUT_BYTES, request_for
from rollcage.views.fields import holds

# A pool is sent a text, and nothing that says whose it is. So an episode's score is worked out when
# the operator reads its input file, and reaches the pool in the place of that file.
_SCORE = "\0scripted score "
_MODEL: Json = {"mode": "Model", "model": "scripted"}
# With `allowCpu`, it runs no health check.
_EXCLUSIVE: Json = {"mode": "Exclusive", "image": "scripted", "allowCpu": True}
_EXCLUSIVE |= {"minReplicas": 0, "maxReplicas": 1000}


class Pools:
    def __init__(self, player: Player) -> None:
        self._player, self._script, self._objects = player, player.script, player.world.objects
        self._objects.admission.append(self._create_for)
        player.world.network.middlewares.append(self._intercept)

    async def create_if_asked_for(self, request: web.Request) -> None:
        """For `client.verifier` and `exec_on`, which read the pool and then expect it to work."""
        match request.method, request.path.split("/")[-4:]:
            case "GET", ["namespaces", namespace, kinds.POOL.plural, name]:
                spec = _MODEL if name in self._script.scorers else _EXCLUSIVE
                pool = self._create((namespace, name), spec)
                while pool and (pool := self._objects.current(pool)) and not holds(pool, "Ready"):
                    await asyncio.sleep(0.01)
            case "POST", ["verifiers", _, name, "classify"] if name not in self._script.scorers:
                self._refuse(name)

    def _create_for(self, obj: Json) -> None:
        reward = obj["spec"].get("reward", {}) if obj["kind"] == kinds.EPISODE.name else {}
        for field, spec in (("verifier", _MODEL), ("fresh", _EXCLUSIVE)):
            if name := reward.get(field, {}).get("pool"):
                self._create((key_of(obj)[0], name), spec)

    def _create(self, key: Key, spec: Json) -> Json | None:
        if self._objects.get(kinds.POOL, key):
            return None
        metadata = {"namespace": key[0], "name": key[1]}
        identity = {"apiVersion": names.API_VERSION, "kind": kinds.POOL.name}
        return self._objects.create({**identity, "metadata": metadata, "spec": spec})

    def _refuse(self, pool: str) -> None:
        message = f"no score is scripted for the pool {pool!r}. Add one with set_verifier."
        with self._player.catching(None):
            raise ScriptError(message)
        raise Refused("InputRefused", message)

    async def _intercept(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path == "/classify":
            pool = (request.url.host or "").rpartition("-verifier.")[0]
            asked = json.loads(await request.content.read())
            given = asked.get("input")
            inputs = given if isinstance(given, list) else [asked.get("messages", given)]
            return web.json_response({"data": [{"probs": [self._score(pool, x)]} for x in inputs]})
        response, playing = await handler(request), self._player.at(request)
        wanted = playing and request.remote == OPERATOR and playing.reward.verifier
        is_read = (request.method, request.path, response.status) == ("GET", "/v1/files", 200)
        if playing and wanted and is_read and _is_valid(playing, wanted):
            assert isinstance(response, web.Response)
            text = f"{_SCORE}{await self._score_of(playing, wanted)}"
            is_text = wanted.format is InputFormat.TEXT
            response.body = (text if is_text else json.dumps([text])).encode()
        return response

    async def _score_of(self, playing: Playing, wanted: VerifierReward) -> float:
        box = playing.record
        if self._script.take_fault(box, None):
            return math.nan
        with self._player.catching(playing):
            if scorer := self._script.scorers.get(wanted.pool):
                text = box.read_file(wanted.input_file).decode()
                score: object = scorer(
                    text if wanted.format is InputFormat.TEXT else json.loads(text)
                )
            else:
                score = self._script.reward_of(box)
            return as_number(score, f"the verifier's score for {box}")
        return await asyncio.Future[float]()  # its episode is being cancelled

    def _score(self, pool: str, given: str | list[dict[str, str]]) -> float:
        first = given[0] if given and isinstance(given, list) else given
        if isinstance(first, str) and first.startswith(_SCORE):
            return float(first.removeprefix(_SCORE))
        with self._player.catching(None):
            return as_number(self._script.scorers[pool](given), f"the score of the pool {pool!r}")
        return math.nan


def _is_valid(playing: Playing, wanted: VerifierReward) -> bool:
    """If it is not, the operator has to see that for itself."""
    content = playing.record.read_file(wanted.input_file)
    try:
        request_for(content, wanted.format)
    except ValueError:
        return False
    return len(content) <= MAX_INPUT_BYTES
