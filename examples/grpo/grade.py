"""Runs in the sandbox. The reward is the share of the tests that solution.py passes."""

import json
import os
from pathlib import Path


def passes(test):
    try:
        names = {}
        exec(Path("solution.py").read_text(), names)
        return bool(eval(test, names))
    except BaseException:  # sys.exit(0) is no pass
        return False


reward_file = Path(os.environ["ROLLCAGE_REWARD_FILE"])
tests = json.loads(Path("tests.json").read_text())
reward_file.write_text(str(sum(map(passes, tests)) / len(tests)))
