"""The same SDK without `await`: each call runs on the client's own thread. Any thread may call."""

import asyncio
import concurrent.futures
import functools
import inspect
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, Unpack

from rollcage.errors import InvalidSpec, RollcageError
from rollcage.sdk._internal import specs
from rollcage.sdk._internal.connection import Route
from rollcage.sdk.client import AsyncClient
from rollcage.sdk.outcomes import Group, Output
from rollcage.sdk.sandbox.commands import AsyncProcess, Command, ExecOptions
from rollcage.sdk.sandbox.ports import AsyncTunnel
from rollcage.sdk.sandbox.sandbox import AsyncSandbox, SandboxInfo
from rollcage.sdk.sandbox.shell import AsyncShell
from rollcage.sdk.training.check import CheckReport
from rollcage.sdk.training.rollout import AsyncPolicy
from rollcage.sdk.training.run import AsyncRun
from rollcage.sdk.training.step import AsyncStep, OnError
from rollcage.sdk.training.stream import AsyncStream
from rollcage.sdk.verifier import AsyncVerifier

P = ParamSpec("P")
T = TypeVar("T")
A = TypeVar("A")
Timed = TypeVar("Timed", bound=AsyncStep | AsyncStream)


class _Loop:
    def __init__(self) -> None:
        self.is_stopped = False
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="rollcage", daemon=True)
        self._thread.start()

    def run(self, start: Callable[[], Awaitable[T]]) -> T:
        async def call() -> T:
            return await start()

        if self.is_stopped:
            raise RollcageError("The client is closed.")
        future = asyncio.run_coroutine_threadsafe(call(), self._loop)
        try:
            return future.result()
        except concurrent.futures.CancelledError:
            raise RollcageError("The client is closed.") from None
        except BaseException:  # Ctrl-C reaches the command too
            future.cancel()
            raise

    def iterate(self, items: AsyncIterator[T]) -> Iterator[T]:
        try:
            while True:
                yield self.run(items.__anext__)
        except StopAsyncIteration:
            return
        finally:
            if inspect.isasyncgen(items) and not self.is_stopped and not items.ag_running:
                if threading.current_thread() is self._thread:  # by the garbage collector
                    asyncio.run_coroutine_threadsafe(items.aclose(), self._loop)
                else:
                    self.run(items.aclose)

    def stop(self) -> None:
        async def end_the_rest() -> None:
            self.is_stopped = True
            for task in (tasks := asyncio.all_tasks() - {asyncio.current_task()}):
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await self._loop.shutdown_asyncgens()

        self.run(end_the_rest)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


class _Wrapper(Generic[A]):
    def __init__(self, loop: _Loop, inner: A) -> None:
        self._loop, self._inner = loop, inner


class _Closing(_Wrapper[A]):
    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if not self._loop.is_stopped:
            self._loop.run(self._inner.close)  # type: ignore[attr-defined]


def _blocking(
    method: Callable[Concatenate[A, P], Awaitable[T]],
) -> Callable[Concatenate[_Wrapper[A], P], T]:
    @functools.wraps(method)
    def call(self: _Wrapper[A], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._loop.run(lambda: method(self._inner, *args, **kwargs))

    return call


class Process(_Wrapper[AsyncProcess]):
    wait = _blocking(AsyncProcess.wait)
    cancel = _blocking(AsyncProcess.cancel)

    def __iter__(self) -> Iterator[Output]:
        return self._loop.iterate(aiter(self._inner))


class Shell(_Wrapper[AsyncShell]):
    exec = _blocking(AsyncShell.exec)

    def start(self, command: str, **options: Unpack[ExecOptions]) -> Process:
        return Process(self._loop, self._loop.run(lambda: self._inner.start(command, **options)))


class Tunnel(_Closing[AsyncTunnel]):
    def __init__(self, loop: _Loop, inner: AsyncTunnel) -> None:
        super().__init__(loop, inner)
        self.host, self.port, self.url = inner.host, inner.port, inner.url


class Sandbox(_Closing[AsyncSandbox], SandboxInfo):
    def __init__(self, loop: _Loop, inner: AsyncSandbox) -> None:
        _Closing.__init__(self, loop, inner)
        SandboxInfo.__init__(self, inner._attempt, inner.state, inner.transcript)

    exec = _blocking(AsyncSandbox.exec)
    exec_on = _blocking(AsyncSandbox.exec_on)
    write_file = _blocking(AsyncSandbox.write_file)
    read_file = _blocking(AsyncSandbox.read_file)
    upload = _blocking(AsyncSandbox.upload)
    download = _blocking(AsyncSandbox.download)
    checkpoint = _blocking(AsyncSandbox.checkpoint)
    fork_point = _blocking(AsyncSandbox.fork_point)
    finish = _blocking(AsyncSandbox.finish)
    cancel = _blocking(AsyncSandbox.cancel)

    def start(self, command: Command, **options: Unpack[ExecOptions]) -> Process:
        return Process(self._loop, self._loop.run(lambda: self._inner.start(command, **options)))

    def shell(self, **options: Unpack[ExecOptions]) -> Shell:
        return Shell(self._loop, self._inner.shell(**options))

    def forward(self, port: int, *, local_port: int = 0) -> Tunnel:
        tunnel = self._loop.run(lambda: self._inner.forward(port, local_port=local_port))
        return Tunnel(self._loop, tunnel)


Policy = Callable[[Sandbox], Any]


def _on_threads(loop: _Loop, policy: Policy | None) -> AsyncPolicy | None:
    if inspect.iscoroutinefunction(policy):
        raise InvalidSpec("an async policy needs AsyncClient")
    if policy is None:
        return None
    return lambda box: _in_thread(functools.partial(policy, Sandbox(loop, box)))


class _Timed(_Closing[Timed]):
    @property
    def trainer_waited_seconds(self) -> float:
        return self._inner.trainer_waited_seconds

    @property
    def rollouts_waited_seconds(self) -> float:
        return self._inner.rollouts_waited_seconds


class Step(_Timed[AsyncStep]):
    def __init__(self, loop: _Loop, inner: AsyncStep) -> None:
        super().__init__(loop, inner)
        self.name, self.tasks = inner.name, inner.tasks
        self.cut, self.unfinished = inner.cut, inner.unfinished

    ready = _blocking(AsyncStep.ready)
    cancel = _blocking(AsyncStep.cancel)

    def run(self, policy: Policy | None = None, *, on_error: OnError = "raise") -> Iterator[Group]:
        """As AsyncStep.run, with a thread for each episode."""
        groups = self._inner.run(_on_threads(self._loop, policy), on_error=on_error)
        return self._loop.iterate(groups)


class Stream(_Timed[AsyncStream]):
    def __init__(self, loop: _Loop, inner: AsyncStream) -> None:
        super().__init__(loop, inner)
        self.cut = inner.cut

    @property
    def step(self) -> int:
        return self._inner.step

    @step.setter
    def step(self, step: int) -> None:
        self._inner.step = step

    def __iter__(self) -> Iterator[Group]:
        return self._loop.iterate(aiter(self._inner))


class Verifier(_Wrapper[AsyncVerifier]):
    def score(self, text: Any, *, wait: float = 300) -> Any:
        """As AsyncVerifier.score."""
        return self._loop.run(lambda: self._inner.score(text, wait=wait))


class Run(_Wrapper[AsyncRun]):
    def __init__(self, loop: _Loop, inner: AsyncRun) -> None:
        super().__init__(loop, inner)
        self.name = inner.name

    log = _blocking(AsyncRun.log)
    log_evaluation = _blocking(AsyncRun.log_evaluation)
    describe = _blocking(AsyncRun.describe)
    advice = _blocking(AsyncRun.advice)


class Client(_Closing[AsyncClient]):
    """As AsyncClient, which describes each call."""

    def __init__(
        self,
        namespace: str | None = None,
        *,
        kubeconfig: str | Path | None = None,
        context: str | None = None,
        route: Route = "auto",
        gateway_url: str | None = None,
        lease_seconds: int = 60,
        patience_seconds: float = 180,
    ) -> None:
        inner = AsyncClient(
            namespace,
            kubeconfig=kubeconfig,
            context=context,
            route=route,
            gateway_url=gateway_url,
            lease_seconds=lease_seconds,
            patience_seconds=patience_seconds,
        )
        super().__init__(_Loop(), inner)

    def sandbox(self, **spec: Any) -> Sandbox:
        return Sandbox(self._loop, self._loop.run(lambda: self._inner.sandbox(**spec)))

    def attach(self, handle: str, *, adopt: bool = False) -> Sandbox:
        return Sandbox(self._loop, self._loop.run(lambda: self._inner.attach(handle, adopt=adopt)))

    def batch(self, tasks: Iterable[specs.Task], **spec: Any) -> Step:
        return Step(self._loop, self._loop.run(lambda: self._inner.batch(tasks, **spec)))

    def check(self, tasks: Iterable[specs.Task], **spec: Any) -> CheckReport:
        return self._loop.run(lambda: self._inner.check(tasks, **spec))

    def steps(
        self, batches: Iterable[Iterable[specs.Task]], *, prefetch: int = 1, **spec: Any
    ) -> Iterator[Step]:
        for step in self._loop.iterate(self._inner.steps(batches, prefetch=prefetch, **spec)):
            yield Step(self._loop, step)

    def stream(
        self, tasks: Iterable[specs.Task], policy: Policy | None = None, **options: Any
    ) -> Stream:
        inner = self._inner.stream(tasks, _on_threads(self._loop, policy), **options)
        return Stream(self._loop, inner)

    def verifier(self, name: str) -> Verifier:
        return Verifier(self._loop, self._inner.verifier(name))

    def run(self, name: str) -> Run:
        return Run(self._loop, self._inner.run(name))

    def close(self) -> None:
        if not self._loop.is_stopped:
            super().close()
            self._loop.stop()


async def _in_thread(work: Callable[[], T]) -> T:
    """Not a pool's thread: every episode runs at once, and one that hangs must not delay exit."""
    done: concurrent.futures.Future[T] = concurrent.futures.Future()

    def run() -> None:
        try:
            done.set_result(work())
        except Exception as error:
            # asyncio cannot carry a StopIteration.
            is_stop = isinstance(error, StopIteration)
            done.set_exception(
                RuntimeError("the policy raised StopIteration") if is_stop else error
            )
        except BaseException as error:
            done.set_exception(RuntimeError(f"the policy raised {error!r}"))

    done.set_running_or_notify_cancel()
    threading.Thread(target=run, name="rollcage-policy", daemon=True).start()
    return await asyncio.wrap_future(done)
