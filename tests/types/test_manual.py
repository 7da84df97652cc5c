"""The manual's Python passes mypy. `make lint` runs this after mypy, whose cache makes it quick."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
# Snippets leave their functions unannotated, and some use names from the text around them.
HEADER = (
    '# mypy: disable-error-code="no-untyped-def, no-untyped-call, name-defined, top-level-await"\n'
)


def test_every_python_block_passes_mypy(tmp_path):
    for page in (ROOT / "README.md", *(ROOT / "docs").rglob("*.md")):
        for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.S)):
            name = re.sub(r"\W", "_", str(page.relative_to(ROOT)))
            (tmp_path / f"{name}_{number}.py").write_text(HEADER + code)
    assert len(list(tmp_path.iterdir())) > 10
    mypy = [sys.executable, "-m", "mypy", tmp_path]
    done = subprocess.run(mypy, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
