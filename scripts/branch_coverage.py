"""Prints the share of branches that the unit tests took, and fails if it is too low.

Coverage's own total mixes lines with branches, which flatters.
"""

import json
import sys
from pathlib import Path

_LEAST_PERCENT = 85


def percent(files: dict[str, dict], package: str) -> float:
    own = [file["summary"] for path, file in files.items() if f"rollcage/{package}/" in path]
    taken, branches = (
        sum(each[key] for each in own) for key in ("covered_branches", "num_branches")
    )
    print(f"{package}: {taken} of {branches} branches, {100 * taken / branches:.1f}%")
    return 100 * taken / branches


if __name__ == "__main__":
    files = json.loads(Path(sys.argv[1]).read_text())["files"]
    if min(percent(files, package) for package in ("rules", "controllers")) < _LEAST_PERCENT:
        sys.exit(f"The unit tests must take {_LEAST_PERCENT}% of the branches of each.")
