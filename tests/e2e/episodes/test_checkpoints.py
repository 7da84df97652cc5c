"""The kubelet's notice, and the real agent's snapshots."""

import pytest

from rollcage.kube import kinds
from rollcage.local import layout
from tests.support import faults
from tests.support.lab import manifest, told

SETUP = "mkdir -p /w; echo old >/w/deleted; echo outside >/tmp/set-up"
CHANGES = "cd /w; rm deleted; echo new >tool; chmod 751 tool; ln -s tool link"
IS_CHANGED = "cd /w; [ ! -e deleted ] && [ -L link ] && ls -l tool | grep -q rwxr-x--x"


def stored(lab, episode="*"):
    return sorted((layout.RESULTS / "v1" / lab.namespace).glob(f"*/*/checkpoints/{episode}/*"))


@pytest.mark.local
async def test_a_command_resumes_from_its_notice_with_the_budget_that_was_left(shared_lab):
    lab = shared_lab
    script = f"if {IS_CHANGED}; then echo resumed; else {CHANGES}; echo changed; sleep 600; fi"
    spec = {"setup": ["sh", "-c", SETUP], "checkpoint": {"paths": ["/w"], "noticeSeconds": 300}}
    episode = await lab.episode(script, f"{IS_CHANGED} && test -e /tmp/set-up", **spec)
    await lab.printed(pod := await lab.pod_in(episode), "changed")
    await faults.evict(lab.kube, pod)

    status = await lab.verdict(episode)
    assert told(status) == ("Completed", None, 1, 1)
    first, second = status["attempts"]
    assert (first["reason"], second["output"]) == ("Evicted", "resumed\n")
    assert second["resumedSeconds"] > 0
    assert "lostSeconds" in first
    name = episode["metadata"]["name"]
    assert [path.name for path in stored(lab, name)] == ["attempt-0-0"]
    await lab.kube.delete(episode)
    await lab.gone(episode)
    assert stored(lab, name) == []


async def test_a_trainer_forks_its_sandbox(lab):
    async with lab.client() as client:
        async with client.sandbox(**lab.sandbox(None, checkpoint={"paths": ["/w"]})) as box:
            await box.write_file("/w/f", "shared")
            point = await box.fork_point({"turn": b"7"})
            await box.write_file("/w/f", "later")
        async with client.sandbox(start_from=point, **lab.sandbox(None)) as fork:
            assert (fork.state, await fork.read_file("/w/f")) == ({"turn": b"7"}, b"shared")


async def test_the_pods_own_mounts_stay_and_what_was_written_to_them_is_kept(shared_lab):
    """Among them are /etc/hosts, /etc/hostname, the agent, and a file in /tmp."""
    lab = shared_lab
    given = await lab.create(manifest(kinds.CONFIG_MAP, data={"key": "given"}))
    volume = {"name": "given", "configMap": {"name": given["metadata"]["name"]}}
    own = {"name": "sandbox", "volumeMounts": [{"name": "given", "mountPath": "/w/given"}]}
    spec = lab.sandbox(None, podTemplate={"spec": {"volumes": [volume], "containers": [own]}})
    look = (
        'cat /tmp/f /w/f /w/given/key; tail -1 /etc/hosts; [ "$(cat /etc/hostname)" = $HOSTNAME ]'
    )
    async with lab.client() as client:
        async with client.sandbox(checkpoint={"paths": ["/"], "exclude": ["/bin"]}, **spec) as box:
            await box.exec("echo a >/tmp/f; echo b >/w/f; echo '::1 added' >>/etc/hosts")
            point = await box.fork_point()
        async with client.sandbox(start_from=point, **spec) as fork:
            done = await fork.exec(look)
    assert (done.stdout, done.exit_code) == (b"a\nb\ngiven::1 added\n", 0)
