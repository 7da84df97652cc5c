"""A pod's time between its verdict and its deletion."""

from rollcage.api import names
from rollcage.rules.usage.metering import after_verdict
from rollcage.views.pods import Pod
from tests.unit import builders
from tests.unit.builders import at


def test_each_second_is_counted_once_however_the_batchs_writes_fall():
    attempt = {"pod": "p", "podUid": "pod", "endedAt": at(10).isoformat()}
    episode, pod = builders.episode(outcome="Completed", attempts=[attempt]), builders.pod()
    pod["metadata"]["finalizers"] = [names.FINALIZER]
    batch, counted = builders.batch(), []
    for seconds in (14, 20, 90, 95):
        if seconds == 90:  # deleted at 25, and no operator was there to see it
            gone = {"deletionTimestamp": at(27).isoformat(), "deletionGracePeriodSeconds": 2}
            pod["metadata"] |= gone
        counted.append(after_verdict(batch, episode, Pod(pod), at(seconds)))
        batch = builders.batch(afterVerdicts={"meteredAt": at(seconds).isoformat()})
    assert counted == [4, 6, 5, 0]
    unfinished = builders.episode(attempts=[attempt])
    assert after_verdict(builders.batch(), unfinished, Pod(pod), at(99)) == 0
