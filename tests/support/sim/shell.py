"""What simulated sandboxes run: a few commands, joined by `;`, with $VARIABLES filled in.

| command | does |
| --- | --- |
| `true`, `false`, `exit N`, `sleep N`, `echo TEXT`, `cat [PATH]`, `rm PATH` | as in a shell |
| `echo TEXT > PATH`, `echo TEXT >> PATH`, `echo TEXT >&2` | the same |
| `test A = B`, `test -e PATH` | the same, and ends the line if it fails |
| `if A = B COMMAND` | runs the command if they are equal |
| `await PATH` | waits until the file exists: see `Sim.touch` |
| `reward TEXT` | writes the grader's reward file |
| `fill PATH MIB` | writes a file of that size, which does not compress |
| `killed` | is killed by signal 9 |
| `oom` | is killed for its memory, as under runc |

Anything else is not found.
"""

import asyncio
import random
import shlex
from string import Template

from rollcage.agent_client.link import Refused
from rollcage.testing.simulator.sandbox import absolute


class _Exit(Exception):
    pass


async def run(process):
    argv = process.spec.argv or []
    line, status = argv[2] if argv[:2] == ["sh", "-c"] else process.line, 0
    try:
        for command in filter(str.strip, line.split(";")):
            words = [Template(word).safe_substitute(process.env) for word in shlex.split(command)]
            status = await _one(process, words) or 0
    except _Exit as stop:
        return stop.args[0]
    return status


async def _one(process, words):
    box = process.sandbox
    match words:
        case ["true" | ":"]:
            pass
        case ["false"]:
            return 1
        case ["exit", status]:
            raise _Exit(int(status))
        case ["sleep", seconds]:
            await asyncio.sleep(float(seconds))
        case ["echo", *text, ">" | ">>" as how, path]:
            before = box.files.get(absolute(path), (b"",))[0] if how == ">>" else b""
            box.write(path, before + " ".join(text).encode() + b"\n")
        case ["echo", *text, ">&2"]:
            process.print(" ".join(text) + "\n", "stderr")
        case ["echo", *text]:
            process.print(" ".join(text) + "\n")
        case ["cat"]:
            process.print(bytes(process.stdin))
        case ["cat", path]:
            try:
                process.print(box.read(path)[0])
            except Refused:
                return 1
        case ["rm", path]:
            box.files.pop(absolute(path), None)
        case ["test", left, "=", right]:
            if left != right:
                raise _Exit(1)
        case ["test", "-e", path]:
            if absolute(path) not in box.files:
                raise _Exit(1)
        case ["if", left, "=", right, *command]:
            return await _one(process, command) if left == right else 0
        case ["await", path]:
            while absolute(path) not in box.files:
                await asyncio.sleep(0.25)
        case ["reward", text]:
            process.outcome["result"] = text
        case ["fill", path, mebibytes]:
            box.write(path, random.randbytes(int(mebibytes) << 20))
        case ["killed"]:
            process.outcome["signal"] = 9
            raise _Exit(137)
        case ["oom"]:
            process.outcome["out_of_memory"] = True
            raise _Exit(137)
        case _:
            process.print(f"sh: {words[0]}: not found\n", "stderr")
            return 127
    return 0
