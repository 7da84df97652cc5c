"""The first process of a PID namespace: keeps its components running, and reaps orphans."""

import contextlib
import os
import signal
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from rollcage.local import layout

Command = Sequence[str | Path]

_POLL_SECONDS = 0.2
_RESTART_SECONDS = 1.0


def supervise(components: Mapping[str, Command], after: Mapping[str, Path]) -> NoReturn:
    """Runs each component that is not marked stopped, once its path in `after` exists."""
    running: dict[str, int] = {}
    not_before = dict.fromkeys(components, 0.0)
    while True:
        ended = _reap()
        for name, command in components.items():
            stopped = (layout.STOPPED / name).exists()
            if running.get(name) in ended:
                del running[name]
                (layout.RUNNING / name).unlink(missing_ok=True)
                not_before[name] = time.monotonic() + _RESTART_SECONDS
            elif name in running:
                if stopped:
                    os.kill(running[name], signal.SIGKILL)
            elif (
                not stopped
                and time.monotonic() >= not_before[name]
                and (name not in after or after[name].exists())
            ):
                running[name] = _spawn(name, [str(word) for word in command])
                (layout.RUNNING / name).write_text(str(running[name]))
        time.sleep(_POLL_SECONDS)


def _spawn(name: str, argv: list[str]) -> int:
    log = str(layout.LOGS / f"{name}.log")
    output = [
        (os.POSIX_SPAWN_OPEN, 1, log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600),
        (os.POSIX_SPAWN_DUP2, 1, 2),
    ]
    # Python ignores these two, and every pod would inherit that.
    defaults = (signal.SIGPIPE, signal.SIGXFSZ)
    return os.posix_spawnp(argv[0], argv, os.environ, file_actions=output, setsigdef=defaults)


def _reap() -> set[int]:
    ended = set()
    with contextlib.suppress(ChildProcessError):
        while pid := os.waitpid(-1, os.WNOHANG)[0]:
            ended.add(pid)
    return ended
