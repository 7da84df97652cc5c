"""The reward is the share of the tests that pass. It runs in the repository, in a new sandbox."""

import os
import sys
import unittest
from pathlib import Path

reward_file = Path(os.environ["ROLLCAGE_REWARD_FILE"])
sys.path.insert(0, str(Path.cwd()))
result = unittest.TextTestRunner().run(unittest.defaultTestLoader.discover("tests"))
failed = len(result.failures) + len(result.errors) + len(result.skipped)
reward_file.write_text(str(1 - failed / result.testsRun))
