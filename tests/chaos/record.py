"""What the harness did and saw, and how the statuses compare with it."""

from collections import Counter
from dataclasses import dataclass, field

from tests.chaos import workload


@dataclass
class Record:
    # Pod's name: the kind of fault, and the reason that its attempt must have.
    disruptions: dict = field(default_factory=dict)
    # (pod's name, stage): how often that command began.
    commands: Counter = field(default_factory=Counter)
    # (task, rollout): the pods that were let through their last stage.
    finishers: dict = field(default_factory=dict)
    # Pod's name: the (task, rollout) of each call that it made.
    owners: dict = field(default_factory=dict)
    # Disrupted pods whose batch was still held. They must be replaced, and not counted.
    replaced: set = field(default_factory=set)
    events: Counter = field(default_factory=Counter)
    takeover_seconds: list = field(default_factory=list)

    def count(self, kind):
        counted = (
            found for pod, (found, _) in self.disruptions.items() if pod not in self.replaced
        )
        return sum(found == kind for found in counted)

    def compare(self, batches, rows, leaked_pods):
        """Lists of what is wrong, by kind. Each should be empty."""
        wanted = Counter(
            (task["id"], rollout)
            for batch in batches
            for task in batch["spec"]["tasks"]
            for rollout in range(workload.ROLLOUTS + _spares(batch))
        )
        found = Counter((row["task"], row["rollout"]) for row in rows)
        cut = {(row["task"], row["rollout"]): row for row in rows if row["reason"] == "Straggler"}
        # Whether a cut or a disruption reached a pod first is open.
        for row in cut.values():
            told = {attempt["pod"] for attempt in row["attempts"][:-1]}
            if len(last := self._counted(row).keys() - told) == 1:
                del self.disruptions[last.pop()]
                self.events["spare rollout cut before its disruption was seen"] += 1
        sizes = Counter(row["task"] for row in rows if row["trainable"])
        return {
            "wrong rewards": [_in_short(row) for row in rows if not _is_right(row)],
            "groups with too many or too few trainable episodes": [
                task for task in {task for task, _ in wanted} if sizes[task] != workload.ROLLOUTS
            ],
            "lost or doubled episodes": [
                episode
                for episode in wanted | found
                if not wanted[episode] == found[episode] == 1
                or len(self.finishers.get(episode, ())) not in (1, episode not in cut)
            ],
            "commands run twice in one attempt": [
                c for c, runs in self.commands.items() if runs > 1
            ],
            "episodes whose attempts or counts differ from the record": [
                (self._of(row), _in_short(row)) for row in rows if not self._agrees(row)
            ],
            "batches whose totals differ from the record": [
                batch["metadata"]["name"] for batch in batches if not self._adds_up(batch, rows)
            ],
            "pods given to two episodes": [p for p, who in self.owners.items() if len(who) > 1],
            "leaked pods": [pod["metadata"]["name"] for pod in leaked_pods],
        }

    def _of(self, row):
        return {
            pod: why
            for pod, (_, why) in self.disruptions.items()
            if pod.startswith(f"{row['episode']}-a")
            or (row["task"], row["rollout"]) in self.owners.get(pod, ())
        }

    def _counted(self, row):
        return {pod: why for pod, why in self._of(row).items() if pod not in self.replaced}

    def _agrees(self, row):
        injected = self._counted(row)
        if row["replacements"] != len(self._of(row)) - len(injected):
            return False
        told = {attempt["pod"]: attempt["reason"] for attempt in row["attempts"][:-1]}
        return told == injected and row["preemptions"] == row["restarts"] == len(injected)

    def _adds_up(self, batch, rows):
        own = [row for row in rows if row["batch"] == batch["metadata"]["name"]]
        status, injected = batch["status"], sum(len(self._counted(row)) for row in own)
        rewards = [workload.expected(r["task"], r["rollout"])[2] for r in own if r["trainable"]]
        return (
            status["preemptions"] == status["restarts"] == injected
            and (status["finished"], status["trainable"]) == (len(own), len(rewards))
            and abs(status["meanReward"] - sum(rewards) / len(rewards)) < 1e-6
        )


def _spares(batch):
    return batch["spec"].get("spareRolloutsPerTask", 0)


def _in_short(row):
    fields = "pod", "node", "endedAt", "reason", "message"
    attempts = [[attempt.get(field) for field in fields] for attempt in row["attempts"]]
    return row["episode"], row["outcome"], row["reward"], row["replacements"], attempts


def _is_right(row):
    verdict = row["outcome"], row["reason"], row["reward"]
    if verdict == ("Cancelled", "Straggler", None):
        return not row["trainable"]
    return row["trainable"] and verdict == workload.expected(row["task"], row["rollout"])
