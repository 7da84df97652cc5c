"""The tests that the guide shows, as pytest would find them if they were pasted into one file."""

import re
from pathlib import Path

GUIDE = Path(__file__).parents[3] / "docs/guides/testing-a-trainer.md"

_program = "\n".join(re.findall(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL))
exec(compile(_program, GUIDE.name, "exec"), globals())


def test_the_guide_has_tests():
    assert len([name for name in globals() if name.startswith("test_")]) >= 5
