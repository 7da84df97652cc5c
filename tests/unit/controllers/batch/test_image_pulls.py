"""The images of a batch's upcoming tasks are pulled ahead."""

import asyncio

from rollcage.api import names
from rollcage.kube import kinds
from tests.support.sim import simulated
from tests.support.sim.probes import creations, levels, refusing, set_status


def pulls(pods):
    pulling = (pod for pod in pods if names.PULL_LABEL in pod["metadata"]["labels"])
    return [pod["spec"]["containers"][0]["image"] for pod in pulling]


@simulated
async def test_only_the_next_images_are_pulled_and_each_once(sim):
    sim.nodes.pull_error = {"typo": "typo: not found"}.get
    pods = creations(sim, kinds.POD)
    tasks = [{"id": "now"}, {"id": "next", "image": "typo"}, {"id": "far", "image": "far"}]
    batch = await sim.batch(sim.sandbox("sleep 20"), tasks, parallelism=1, prePull=["later/x:1"])
    await asyncio.sleep(15)
    assert pulls(pods) == ["typo", "later/x:1"]
    assert {pod["metadata"]["labels"].get(names.PULL_LABEL) for pod in pods[1:]} == {
        "rolloutbatch-0"
    }
    assert pulls(await sim.list(kinds.POD)) == []
    assert ["typo: not found" in e["message"] for e in sim.events("PrePullFailed")] == [True]
    assert [row["reason"] for row in await sim.rows(batch)] == [None, "ImagePull", None]


@simulated
async def test_an_image_that_a_node_has_is_not_pulled(sim):
    pods = creations(sim, kinds.POD)
    set_status(sim, sim.objects.all(kinds.NODE)[0], images=[{"names": ["listed:latest"]}])
    await sim.verdict(await sim.episode("true", image="used"))
    await sim.batch(sim.sandbox("sleep 600"), prePull=["listed", "used", "new"])
    await asyncio.sleep(5)
    assert pulls(pods) == ["new"]


@simulated
async def test_eight_images_are_pulled_at_once(sim):
    sim.nodes.start_seconds = 3
    pods = creations(sim, kinds.POD)
    at_once = levels(sim, lambda: len(pulls(sim.objects.all(kinds.POD))))
    await sim.batch(sim.sandbox("sleep 600"), prePull=(images := [f"i{n}" for n in range(10)]))
    await asyncio.sleep(10)
    assert (pulls(pods), max(at_once), at_once[-1]) == (images, 8, 0)


@simulated
async def test_a_pull_that_is_refused_does_not_fail_the_batch(sim):
    batch = await sim.batch(sim.sandbox("sleep 5", "true"), prePull=["later"])
    await sim.pod_in(*await sim.episodes(1))
    with refusing(sim, kinds.POD, "a webhook says no") as tries:
        assert (await sim.verdict(batch))["meanReward"] == 1
    (event,) = sim.events("PrePullFailed")
    assert ("a webhook says no" in event["message"], len(tries)) == (True, 1)
