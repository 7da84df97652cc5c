"""Objects as the API server would hold them."""

import functools
import json
from datetime import UTC, datetime, timedelta

import yaml

from rollcage.api.resources.episode import EpisodeSpec
from rollcage.api.settings import Settings
from rollcage.local import layout
from rollcage.local.shell import run
from rollcage.rules.pods.pod_template import merge
from rollcage.views.resources import Batch, Episode

START = datetime(2030, 1, 1, tzinfo=UTC)


def at(seconds):
    return START + timedelta(seconds=seconds)


def render(*options):
    images = "--set=images.operator=o,images.agent=a,images.verifier=v"
    chart = layout.checkout() / "charts/rollcage"
    text = run("helm", "template", "rollcage", chart, "--namespace=system", images, *options)
    return [document for document in yaml.safe_load_all(text) if document]


def _is_operator(document):
    return (document["kind"], document["metadata"]["name"]) == ("Deployment", "rollcage")


@functools.cache
def _default_settings():
    (deployment,) = (document for document in render() if _is_operator(document))
    return json.loads(deployment["spec"]["template"]["spec"]["containers"][0]["env"][0]["value"])


def settings(**changes):
    """The chart's own defaults."""
    return Settings.model_validate(merge(_default_settings(), changes))


def episode_spec(**fields):
    return EpisodeSpec.model_validate({"image": "i", "command": ["policy"]} | fields)


def pod(name="e-a0", uid="pod", state=None, deleting=False, disruption=None, number=0, **status):
    metadata = {"name": name, "uid": uid, "creationTimestamp": START.isoformat()}
    metadata["labels"] = {"rollcage.dev/pod-number": str(number)}
    metadata["ownerReferences"] = [{"controller": True, "kind": "EpisodeSandbox", "uid": "e"}]
    if deleting:
        metadata["deletionTimestamp"] = START.isoformat()
    if disruption:
        status["conditions"] = [
            {"type": "DisruptionTarget", "status": "True", "reason": disruption}
        ]
    container = {"name": "sandbox", "resources": {"limits": {"ephemeral-storage": "2Gi"}}}
    return {
        "metadata": metadata,
        "spec": {"nodeName": "n", "activeDeadlineSeconds": 2000, "containers": [container]},
        "status": {
            "phase": "Running",
            "podIP": "10.0.0.1",
            "startTime": START.isoformat(),
            "containerStatuses": [{"name": "sandbox", "state": state or {"running": {}}}],
            **status,
        },
    }


def died(exit_code=137, why="Error", **fields):
    state = {"terminated": {"exitCode": exit_code, "reason": why}}
    return pod(state=state, **{"phase": "Failed"} | fields)


def episode(index=0, deleting=False, **status):
    labels = {"rollcage.dev/index": str(index)}
    metadata = {"name": "e", "namespace": "n", "uid": "e", "labels": labels}
    if deleting:
        metadata["deletionTimestamp"] = START.isoformat()
    identity = {"apiVersion": "v", "kind": "EpisodeSandbox", "metadata": metadata}
    return Episode(identity | {"spec": {}, "status": {"phase": "Pending", **status}})


def batch(spec=None, **status):
    metadata = {
        "name": "b",
        "namespace": "n",
        "uid": "abcdef-0",
        "creationTimestamp": START.isoformat(),
    }
    identity = {"apiVersion": "v", "kind": "RolloutBatch", "metadata": metadata}
    return Batch(identity | {"spec": spec or {}, "status": status})
