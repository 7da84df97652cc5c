"""An event loop whose clock jumps ahead whenever there is nothing to do."""

import asyncio
import contextvars
import selectors
from datetime import UTC, datetime, timedelta

START = datetime(2030, 1, 1, tzinfo=UTC)
# Each turn takes some time, or a timer for a moment too close to tell from now would never pass.
_TURN_SECONDS = 1e-5

# The simulated process on whose behalf code runs. Its tasks and timers inherit it.
process = contextvars.ContextVar("process", default=None)


class _Selector(selectors.SelectSelector):
    seconds = 1000.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits, and no timer is set"
        self.seconds += timeout + _TURN_SECONDS
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._clock = _Selector()
        super().__init__(self._clock)
        self._owners, self._dead = {}, set()

    def time(self):
        return self._clock.seconds

    def now(self):
        return START + timedelta(seconds=self.time() - _Selector.seconds)

    def run_in_executor(self, executor, function, *arguments):
        """At once, since the clock would run on while a thread worked."""
        future = self.create_future()
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future

    def create_task(self, coroutine, **options):
        task = super().create_task(coroutine, **options)
        owner = (options.get("context") or contextvars.copy_context()).get(process)
        (own := self._owners.setdefault(owner, {}))[task] = None
        task.add_done_callback(own.pop)
        if owner in self._dead:
            task.cancel()
        return task

    def spawn(self, name, coroutine):
        """Starts a process."""
        context = contextvars.copy_context()
        context.run(process.set, name)
        return self.create_task(coroutine, context=context)

    def kill(self, name):
        self._dead.add(name)
        for task in list(self._owners.get(name, ())):
            task.cancel()
