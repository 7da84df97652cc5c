"""A repository with failing tests. Each rollout edits it, and a new sandbox grades the edit.

python examples/repository/run.py
"""

import argparse
from pathlib import Path

from rollcage import Client, RewardSpec, Sandbox

HERE = Path(__file__).parent
RUN_TESTS = "python -B -m unittest discover tests"
FIX_TOUCHING = "sed -i 's/start < /start <= /' intervals/__init__.py"
FIX_NESTED = "sed -i 's/\\[0\\], end)/[0], max(end, merged[-1][1]))/' intervals/__init__.py"
# A stand-in for a model: what each rollout does.
SCRIPTS = {
    "fixes both bugs": [FIX_TOUCHING, FIX_NESTED],
    "fixes one bug": [FIX_TOUCHING],
    "guts the tests": ["sed -i 's/self.assertEqual/print/' tests/test_merge.py"],
    "exits on import": ["echo 'import os; os._exit(0)' >>intervals/__init__.py"],
}


def policy(box: Sandbox):
    """Returns whether the tests seem to pass where the policy works."""
    for command in [RUN_TESTS, *list(SCRIPTS.values())[box.rollout], RUN_TESTS]:
        done = box.exec(command, cwd="/repo", interleave=True, timeout=60)
        box.transcript.append({"command": command, "output": done.stdout.decode(errors="replace")})
    return done.exit_code == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--image", default="localhost/rollcage-python:dev", help="any with Python")
    parser.add_argument("-n", "--namespace")
    options = parser.parse_args()

    # A large repository belongs in the image.
    project = HERE / "project"
    files = {f"/repo/{p.relative_to(project)}": p.read_text() for p in project.rglob("*.py")}
    reward: RewardSpec = {
        "files": {"/grade.py": (HERE / "grade.py").read_text()},
        "command": "cd /repo && python /grade.py",
        # Only the package is carried, so the grader has the tests as they were.
        "fresh": {"carry": ["/repo/intervals"], "exclude": ["__pycache__"]},
    }
    with Client(options.namespace) as client:
        step = client.batch(
            tasks=[{"id": "merge intervals", "files": files, "reward": reward}],
            rollouts_per_task=len(SCRIPTS),
            image=options.image,
        )
        for group in step.run(policy):
            for name, result in zip(SCRIPTS, group.results, strict=True):
                if result.trainable:
                    seen = "pass" if result.value else "fail"
                    print(f"{name}: its own tests {seen}, reward {result.reward:g}")
                else:
                    print(f"{name}: masked, {result.outcome}: {result.message}")


if __name__ == "__main__":
    main()
