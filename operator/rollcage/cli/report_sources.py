"""Finds the runs that `rollcage report` is asked for."""

import contextlib
import math
from collections.abc import AsyncIterator

from pydantic import ValidationError

from rollcage.agent_client.access import NothingHasRun, read_access
from rollcage.agent_client.link import new_session
from rollcage.api.base import Json
from rollcage.cli.target import Target
from rollcage.errors import RollcageError
from rollcage.reports import comparison, report
from rollcage.reports.loading import Loader
from rollcage.reports.stopping import Rule
from rollcage.results.remote import RemoteStore
from rollcage.results.store import Store, StoreInNamespace

_PATIENCE_SECONDS = 20


def rule(options: Json) -> Rule:
    if not math.isfinite(options["success_reward"]):
        raise RollcageError("--success-reward: should be a finite number")
    try:
        return Rule(**{k: options[k] for k in Rule.model_fields if options[k] is not None})
    except ValidationError as error:
        problems = (
            f"--{str(each['loc'][0]).replace('_', '-')}: {each['msg'].removeprefix('Input ')}"
            for each in error.errors()
        )
        raise RollcageError("\n".join(problems)) from None


async def read(
    target: Target, store_url: str | None, names: list[str], rule: Rule, success_reward: float = 1
) -> Json:
    """One run's report, or the comparison of several."""
    async with _loader(target, store_url) as loader:
        reports = [
            report.build(await loader.whole(name), rule, success_reward)
            for name in dict.fromkeys(names)
        ]
    return reports[0] if len(reports) == 1 else comparison.compare(reports)


@contextlib.asynccontextmanager
async def _loader(target: Target, store_url: str | None) -> AsyncIterator[Loader]:
    if store_url:
        namespace = target.namespace or "default"
        yield Loader(namespace, StoreInNamespace(Store(store_url), namespace), None)
        return
    async with target.connect() as kube, new_session() as session:
        store = None
        with contextlib.suppress(NothingHasRun):
            access = await read_access(kube)
            gateway = access.gateway(kube, session, _PATIENCE_SECONDS)
            store = RemoteStore(gateway, kube.namespace, access.read_token)
        yield Loader(kube.namespace, store, kube)
