"""Runs a HumanEval task's tests on /work/solution.py. Exits 0 only if they ran to their end.

The solution runs in a child, whose exit status is not believed: it could simply call exit(0).
"""

import os
import sys
from pathlib import Path

proof = os.urandom(16)
reader, writer = os.pipe()
if os.fork() == 0:
    program = Path("/work/solution.py").read_text() + "\n" + Path("/tests/test.py").read_text()
    exec(program, {"__name__": "solution"})
    os.write(writer, proof)
    os._exit(0)
os.close(writer)
sys.exit(0 if os.read(reader, len(proof)) == proof else 1)
