"""Reads `tasksFrom`. What was read is kept in the store, so a later edit changes no batch."""

import asyncio
import io

from rollcage.agent_client.link import Refused
from rollcage.api.resources.batch import MAX_TASK_LIST_BYTES, BatchSpec, TaskSource
from rollcage.controllers.runtime.namespaces import Namespaces
from rollcage.errors import InvalidSpec, RollcageError
from rollcage.kube import kinds
from rollcage.results import task_lists
from rollcage.rules.endings import CannotStart
from rollcage.views.resources import Batch


class TasksMissing(RollcageError):
    """They may yet come."""


async def load(
    namespaces: Namespaces, batch: Batch, spec: BatchSpec, source: TaskSource
) -> tuple[BatchSpec, str]:
    """The spec with its tasks, and the key of their copy."""
    store = await namespaces.store(batch.namespace)
    if key := batch.status.task_list or source.store:
        try:
            if not await store.save(key, file := io.BytesIO(), MAX_TASK_LIST_BYTES):
                raise TasksMissing(f"tasksFrom: {key} is not in the results store")
        except Refused as error:
            raise InvalidSpec(f"tasksFrom: {key}: {error}") from None
        content = file.getvalue()
    else:
        where = batch.namespace, source.config_map or "", source.key or ""
        try:
            content = await namespaces.value(kinds.CONFIG_MAP, *where)
        except CannotStart as error:
            raise TasksMissing(f"tasksFrom: {error}") from None
    spec = await asyncio.to_thread(task_lists.with_tasks, spec, content)
    if (copy := task_lists.key_for(content)) != key:
        await store.put(copy, content)
    return spec, copy
