"""An extra rollout, with real sandboxes. The rules for cutting are tested in process."""

from rollcage.kube import kinds


async def test_the_slower_of_two_rollouts_is_cut(lab):
    async def policy(box):
        await box.exec("sleep 600" if box.rollout == 0 else "true")

    async with lab.client() as client:
        step = await client.batch(["t"], spare_rollouts_per_task=1, **lab.sandbox(None, "true"))
        (group,) = [group async for group in step.run(policy)]
    assert [(r.rollout, r.reward) for r in group.results] == [(1, 1)]
    assert [(r.reason, r.reward) for r in group.spares] == [("Straggler", None)]
    status = await lab.verdict(*await lab.list(kinds.BATCH))
    assert (status["trainable"], status["groups"]) == (1, {"whole": 1, "unfillable": 0})
