"""The blocking SDK, against the simulated cluster."""

import queue
import threading
from concurrent.futures import Future
from unittest import mock

from rollcage import Client
from rollcage.sdk import blocking


async def with_client(sim, trainer):
    """Runs `trainer(client, on_loop)` in a thread, and returns what it does.

    The thread and the simulation take turns, so the virtual clock stands still while the thread
    works. Whatever else the trainer does to `sim` must go through `on_loop(async_function)`.
    """
    turns, ended = queue.SimpleQueue(), Future()

    def on_loop(start):
        turns.put((start, answer := Future()))
        return answer.result()

    class Loop(blocking._Loop):
        def __init__(self):
            self.is_stopped, self._thread, self.run = False, None, on_loop

        def stop(self):
            self.is_stopped = True

    def train():
        try:
            with Client(sim.namespace, route="gateway") as client:
                ended.set_result(trainer(client, on_loop))
        except BaseException as error:  # pytest's failures are not Exceptions
            ended.set_exception(error)
        finally:
            turns.put(None)

    with mock.patch.object(blocking, "_Loop", Loop):
        threading.Thread(target=train, daemon=True).start()
        for start, answer in iter(turns.get, None):
            try:
                answer.set_result(await start())
            except Exception as error:
                answer.set_exception(error)
    return ended.result()
