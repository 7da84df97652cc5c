"""Watches a simulation from outside, and checks what must hold whatever goes wrong in it."""

import json
from collections import Counter

import pytest

from rollcage.api import names
from rollcage.kube import kinds
from rollcage.views.fields import has_finalizer, holds, is_deleting, label

# A pod's times are whole seconds, and it has 2 s of grace.
_METERING_SLACK_SECONDS = 3.5


class Audit:
    """Policies must be commands, and graders must give `score`."""

    def __init__(self, sim, score):
        self._sim, self._score = sim, score
        self.violations = []
        # By a pod's UID: the reason that its attempt must get, and from when to when it lived.
        self.faults, self._lives = {}, {}
        # The last state of every episode that there has been, by its UID.
        self.episodes = {}
        # The attempt whose policy was started in each pod.
        self._policies = {}
        sim.objects.listeners.append(self._on_change)
        sim.on_command.append(self._on_command)

    def _require(self, holds, what, obj):
        if not holds:
            self.violations.append(f"{obj['metadata']['name']}: {what}")

    def _owner(self, pod):
        return self.episodes.get(pod["metadata"].get("ownerReferences", [{}])[0].get("uid"))

    def _on_command(self, command):
        if command.id == "policy":
            pod = self._sim.objects.current(command.sandbox.pod)
            uid, status = pod["metadata"]["uid"], self._owner(pod)["status"]
            number = self._policies[uid] = int(command.env["ROLLCAGE_ATTEMPT"])
            attempt = status.get("attempts", [{}])[number]
            is_recorded = attempt.get("podUid") == uid and "startedAt" in attempt
            self._require(is_recorded, "a policy started before its pod was stored", pod)

    def _on_change(self, old, new):
        handlers = {"Pod": self._on_pod, "EpisodeSandbox": self._on_episode}
        if (obj := new or old)["kind"] in handlers:
            handlers[obj["kind"]](old, obj)
        elif obj["kind"] == "RolloutBatch" and holds(obj, "Stored") and not holds(old, "Stored"):
            self._check_stored(obj)

    def _on_pod(self, old, pod):
        uid, now = pod["metadata"]["uid"], self._sim.loop.time()
        has_ended = is_deleting(pod) or pod["status"]["phase"] in ("Succeeded", "Failed")
        if pod["spec"].get("nodeName"):
            life = self._lives.setdefault(uid, [now, None])
            life[1] = life[1] or (now if has_ended else None)
        status = (self._owner(pod) or {}).get("status")
        if not status or "outcome" in status:
            return
        attempt = status.get("attempts", [{}])[-1]
        if attempt.get("podUid") == uid and not attempt.get("submissionStored"):
            self._require(has_finalizer(pod), "it lost its finalizer while in use", pod)
            is_ours = is_deleting(pod) and uid not in self.faults
            is_orphan = is_deleting(self._owner(pod)) or not self._sim.objects.current(
                self._owner(pod)
            )
            self._require(not is_ours or is_orphan, "it was deleted while in use", pod)

    def _on_episode(self, old, episode):
        uid, status = episode["metadata"]["uid"], episode["status"]
        if uid not in self.episodes and label(episode, names.INDEX_LABEL):
            known = (each["metadata"]["name"] for each in self.episodes.values())
            self._require(episode["metadata"]["name"] not in known, "it was created twice", episode)
        before, self.episodes[uid] = self.episodes.get(uid, episode)["status"], episode
        if "outcome" in before:
            fields = ("outcome", "reason", "reward", "trainable", "attempts", "usage")
            is_same = all(before.get(field) == status.get(field) for field in fields)
            self._require(is_same, "its verdict changed", episode)

    def _check_stored(self, batch):
        files = self._sim.stored_files()
        stored = (json.loads(v) for key, v in files.items() if key.endswith("/batch.json"))
        is_final = [each["status"]["usage"] for each in stored] == [batch["status"]["usage"]]
        self._require(is_final, "it is Stored without its final usage", batch)
        for episode in self._members():
            if self._sim.objects.current(episode) and not is_deleting(episode):
                self._check_files(episode, files)

    def _check_files(self, episode, files):
        name, attempts = episode["metadata"]["name"], episode["status"].get("attempts", [{}])
        has_record = any(key.endswith(f"/records/{name}.json") for key in files)
        self._require(has_record, "its batch is Stored without its record", episode)
        if (
            episode["status"]["outcome"] == "Completed"
            and attempts[-1]["podUid"] not in self.faults
        ):
            commands = [v for key, v in files.items() if key.endswith(f"/{name}/commands.jsonl")]
            self._require(
                commands and b'"policy"' in commands[0], "its commands were lost", episode
            )

    def _members(self):
        return [each for each in self.episodes.values() if label(each, names.BATCH_LABEL)]

    def check_episodes(self):
        assert not self.violations
        for episode in self._members():
            status, attempts = episode["status"], episode["status"].get("attempts", [])
            lost = [attempt for attempt in attempts if attempt.get("outcome") == "Disrupted"]
            assert all(each["reason"] == self.faults.get(each["podUid"]) for each in lost), status
            assert status["restarts"] == max(len(attempts) - 1, 0) <= episode["spec"]["maxRestarts"]
            of_graders = sum(attempt.get("graderPreemptions", 0) for attempt in attempts)
            assert status["preemptions"] == len(lost) + of_graders
            verdict = status.get("trainable"), status.get("reward")
            if status.get("outcome") == "Completed":
                assert verdict == (True, self._score)
            elif status.get("outcome") == "PolicyFailed":
                assert (*verdict, self.faults.get(attempts[-1]["podUid"])) == (True, 0, "Crashed")
            elif "outcome" in status:
                assert verdict == (False, None)
                is_spent = status["restarts"] == episode["spec"]["maxRestarts"]
                assert status["outcome"] == "Cancelled" or (status["outcome"], is_spent) == (
                    "Disrupted",
                    True,
                ), status

    def check_the_end(self, batch, slack_seconds=0):
        """Of a batch that has been stored. `slack_seconds` is for how long no operator ran."""
        self.check_episodes()
        status, ended = batch["status"], [each["status"] for each in self._members()]
        rewards = [each["reward"] for each in ended if each["trainable"]]
        assert status["finished"] == status["episodes"] == len(ended)
        assert status["outcomes"] == Counter(each["outcome"] for each in ended)
        assert status["trainable"] == len(rewards)
        assert status.get("meanReward", 0) == pytest.approx(sum(rewards) / max(len(rewards), 1))
        for count in ("restarts", "preemptions"):
            assert status[count] == sum(each[count] for each in ended)

        now = self._sim.loop.time()
        lived = sum((end or now) - start for start, end in self._lives.values())
        payers = [batch, *self._sim.objects.all(kinds.SANDBOX_POOL)]
        metered = sum(each["status"]["usage"]["total"].get("podSeconds", 0) for each in payers)
        slack = len(self._lives) * (_METERING_SLACK_SECONDS + slack_seconds)
        assert metered == pytest.approx(lived, abs=slack)
        for run in self._sim.objects.all(kinds.RUN):
            assert (run["status"]["batches"], run["status"]["spent"]) == (
                1,
                status["usage"]["total"],
            )
