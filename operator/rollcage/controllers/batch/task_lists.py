"""Reads `tasksFrom`. What was read is kept in the store, so a later edit changes no batch."""

import asyncio
import io

from rollcage.agent_client.link import Refused
from rollcage.api.base import Json
from rollcage.api.resources.batch import MAX_TASK_LIST_BYTES, BatchSpec, TaskSource
from rollcage.controllers.services import Services
from rollcage.errors import InvalidSpec, RollcageError
from rollcage.kube import kinds
from rollcage.kube.cache import key_of
from rollcage.results import task_lists
from rollcage.rules.episode.endings import CannotStart


class TasksMissing(RollcageError):
    """They may yet come."""


async def load(
    services: Services, batch: Json, spec: BatchSpec, source: TaskSource
) -> tuple[BatchSpec, str]:
    """The spec with its tasks, and the key of their copy."""
    namespace = key_of(batch)[0]
    store = await services.namespaces.store(namespace, services.http)
    if key := batch["status"].get("taskList") or source.store:
        try:
            if not await store.save(key, file := io.BytesIO(), MAX_TASK_LIST_BYTES):
                raise TasksMissing(f"tasksFrom: {key} is not in the results store")
        except Refused as error:
            raise InvalidSpec(f"tasksFrom: {key}: {error}") from None
        content = file.getvalue()
    else:
        where = namespace, source.config_map or "", source.key or ""
        try:
            content = await services.namespaces.value(kinds.CONFIG_MAP, *where)
        except CannotStart as error:
            raise TasksMissing(f"tasksFrom: {error}") from None
    spec = await asyncio.to_thread(task_lists.with_tasks, spec, content)
    if (copy := task_lists.key_for(content)) != key:
        await store.put(copy, content)
    return spec, copy
