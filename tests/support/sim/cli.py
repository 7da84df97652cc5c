"""The real command line, against the simulated cluster."""

import asyncio
import contextlib
import io
import queue
import subprocess
import sys
import threading
from concurrent.futures import Future
from unittest import mock

from rollcage.cli.main import main


async def rollcage(*arguments, stdin="", check=True):
    """Only one can run at a time, since it takes over the standard streams.

    The command runs in a thread, and hands whatever it gives to `asyncio.run` to the simulation.
    They take turns, so the virtual clock stands still while the thread works.
    """
    argv, turns, ended = ["rollcage", *map(str, arguments)], queue.SimpleQueue(), Future()
    given, out, err = (
        io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", write_through=True)
        for text in (stdin, "", "")
    )

    def run_in_simulation(coroutine):
        turns.put((coroutine, answer := Future()))
        return answer.result()

    def run_command():
        with _passing_errors_to(ended):
            main()
        turns.put(None)

    with (
        mock.patch.object(asyncio, "run", run_in_simulation),
        mock.patch.multiple(sys, argv=argv, stdin=given, stdout=out, stderr=err),
    ):
        threading.Thread(target=run_command, daemon=True).start()
        for coroutine, answer in iter(turns.get, None):
            with _passing_errors_to(answer):
                answer.set_result(await coroutine)
    if not isinstance(ended.exception(), SystemExit):
        raise ended.exception()
    if isinstance(status := ended.exception().code, str):  # as the interpreter does
        print(status, file=err)
        status = 1
    printed = [stream.buffer.getvalue().decode() for stream in (out, err)]
    assert not (check and status), f"{argv} gave {status}: {''.join(printed)}"
    return subprocess.CompletedProcess(argv, status or 0, *printed)


@contextlib.contextmanager
def _passing_errors_to(future):
    try:
        yield
    except (Exception, SystemExit) as error:
        future.set_exception(error)
