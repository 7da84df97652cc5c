"""A browser task: the policy sees screenshots of a shop, and clicks to order a drink.

python examples/browser/run.py
"""

import argparse
import asyncio
from pathlib import Path

from devtools import new_page

from rollcage import AsyncClient, AsyncSandbox

HERE = Path(__file__).parent
DRINKS = ["tea", "coffee"]
GUESSES = [(160, 240), (480, 240)]


async def model(instruction, screenshot, rollout):
    """A stand-in that does not look. A vision model would answer with where to click."""
    return GUESSES[rollout]


async def policy(box: AsyncSandbox):
    async with new_page(box) as page:
        await page.open("http://127.0.0.1:8000")
        box.transcript.append(screenshot := await page.screenshot())
        await page.click(*await model(f"Order {box.task}.", screenshot, box.rollout))
        box.transcript.append(await page.screenshot())


async def main(options):
    options.out.mkdir(parents=True, exist_ok=True)
    async with AsyncClient(options.namespace) as client:
        step = await client.batch(
            tasks=DRINKS,
            rollouts_per_task=len(GUESSES),
            parallelism=2,
            image=options.image,
            runtime_class_name=options.runtime,
            resources={"memory": "1Gi"},
            files={
                f"/tmp/task/{name}": (HERE / name).read_text() for name in ("shop.py", "start.sh")
            },
            setup="sh /tmp/task/start.sh",
            reward={"command": 'grep -qx "$ROLLCAGE_TASK_ID" /tmp/order'},
        )
        # A browser that crashes, or a connection that is cut, then costs one rollout and no more.
        async for group in step.run(policy, on_error="mask"):
            for result in group.results:
                for turn, screenshot in enumerate(result.transcript):
                    (options.out / f"{group.task}-{result.rollout}-{turn}.png").write_bytes(
                        screenshot
                    )
                score = (
                    f"reward {result.reward:g}" if result.trainable else f"masked, {result.message}"
                )
                print(f"{group.task}, rollout {result.rollout}: {score}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--image", default="localhost/rollcage-browser:dev", help="the Dockerfile's"
    )
    parser.add_argument("--runtime", help="a RuntimeClass; the chart's default if omitted")
    parser.add_argument("--out", type=Path, default="screenshots", help="a folder for them")
    parser.add_argument("-n", "--namespace")
    asyncio.run(main(parser.parse_args()))
