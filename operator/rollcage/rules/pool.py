"""A verifier pool's Deployment, Service and status."""

from datetime import datetime

from rollcage.api import names
from rollcage.api.base import Json
from rollcage.api.pool import PoolSpec, PoolStatus
from rollcage.api.settings import Settings
from rollcage.rules.conditions import with_condition
from rollcage.rules.containment import CACHE_VOLUME
from rollcage.rules.endings import last_line
from rollcage.rules.pod_template import merge, short_hash
from rollcage.rules.sandbox_pod import DO_NOT_EVICT, GPU_TOLERATION, NO_GPUS, contained
from rollcage.rules.views import Pod, condition, owner_reference

_CACHE_FOLDER = "/cache"
# Until endpoints have caught up, a replica that is going still gets requests.
_DRAIN_SECONDS = 3


def workload_name(pool: str) -> str:
    return f"{pool}-verifier"


def endpoint(namespace: str, pool: str) -> str:
    return f"http://{workload_name(pool)}.{namespace}.svc:{names.VERIFIER_PORT}"


def service(pool: Json, token_hash: str) -> Json:
    spec = {"selector": _labels(pool), "ports": [{"name": "http", "port": names.VERIFIER_PORT}]}
    return _owned(pool, "v1", "Service", spec, {names.TOKEN_HASH_ANNOTATION: token_hash})


def deployment(pool: Json, spec: PoolSpec, settings: Settings) -> Json:
    template = {
        "metadata": {"labels": _labels(pool), "annotations": DO_NOT_EVICT},
        "spec": {
            **contained(settings),
            **({"runtimeClassName": spec.runtime_class_name} if spec.runtime_class_name else {}),
            "priorityClassName": settings.verifier.priority_class_name,
            "tolerations": [GPU_TOLERATION] if spec.resources.gpu else [],
            "volumes": [
                {"name": CACHE_VOLUME, **(settings.verifier.cache_volume or {"emptyDir": {}})}
            ],
            "containers": [_container(spec, settings)],
        },
    }
    workload = {
        "replicas": max(spec.min_replicas, 1),
        "selector": {"matchLabels": _labels(pool)},
        # A surge would wait for a spare GPU, which may never come.
        "strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}},
        "template": merge(template, spec.pod_template),
    }
    return _owned(pool, "apps/v1", "Deployment", workload, {})


def status_of(
    pool: Json,
    workload: Json | None,
    pods: list[Pod],
    problem: tuple[str, str] | None,
    now: datetime,
) -> PoolStatus:
    """`problem` is a reason and a message, if the spec could not be applied."""
    counts = (workload or {}).get("status", {})
    ready = counts.get("readyReplicas", 0)
    reason, message = problem or (("Serving", "") if ready else _why_not_ready(workload, pods))
    before = PoolStatus.from_stored(pool["status"]).conditions
    return PoolStatus(
        replicas=counts.get("replicas", 0),
        ready_replicas=ready,
        endpoint=endpoint(pool["metadata"]["namespace"], pool["metadata"]["name"]),
        conditions=with_condition(before, "Ready", reason == "Serving", reason, message, now),
    )


def in_words(name: str, pool: Json | None) -> str:
    if pool is None:
        return f"the pool {name} does not exist"
    ready = condition(pool, "Ready")
    cause = f" ({ready['message']})" if ready.get("message") else ""
    return f"the pool {name} is {ready.get('reason', 'Starting')}{cause}"


def _why_not_ready(workload: Json | None, pods: list[Pod]) -> tuple[str, str]:
    if refusal := condition(workload or {}, "ReplicaFailure"):
        return "PodRefused", refusal.get("message", "")
    for pod in pods:
        if (scheduled := condition(pod.json, "PodScheduled")).get("status") == "False":
            return "Unschedulable", scheduled.get("message", "")
        for container in pod.containers:
            states = (container.get("state", {}), container.get("lastState", {}))
            if end := next((s["terminated"] for s in states if "terminated" in s), None):
                if end.get("reason") == "OOMKilled":
                    return "LoadFailed", "out of memory; raise resources.memory"
                return "LoadFailed", last_line(end.get("message", ""))
            if (waiting := states[0].get("waiting", {})).get("message"):
                return waiting["reason"], waiting["message"]
    return "Starting", "no replica has loaded the model yet"


def _container(spec: PoolSpec, settings: Settings) -> Json:
    wanted, default = spec.resources, settings.verifier.resources
    limits = {"memory": wanted.memory or default.memory}
    if wanted.gpu:
        limits[names.GPU_RESOURCE] = str(wanted.gpu)
    variables = {"HF_HOME": _CACHE_FOLDER, **settings.verifier.env}
    # Kubernetes would expand $(...) in an argument.
    model = spec.model.replace("$", "$$")
    return {
        "name": names.VERIFIER_CONTAINER,
        "image": settings.images.verifier,
        "imagePullPolicy": settings.images.pull_policy,
        "args": ["verifier", f"--model={model}", *(["--allow-cpu"] if spec.allow_cpu else [])],
        "env": [{"name": name, "value": value} for name, value in variables.items()]
        + ([] if wanted.gpu else [NO_GPUS]),
        "ports": [{"name": "http", "containerPort": names.VERIFIER_PORT}],
        "resources": {"requests": {"cpu": wanted.cpu or default.cpu, **limits}, "limits": limits},
        "volumeMounts": [{"name": CACHE_VOLUME, "mountPath": _CACHE_FOLDER}],
        "readinessProbe": {
            "httpGet": {"path": "/health", "port": "http"},
            "periodSeconds": 2,
            "timeoutSeconds": 5,
        },
        "lifecycle": {"preStop": {"sleep": {"seconds": _DRAIN_SECONDS}}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "runAsNonRoot": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }


def _labels(pool: Json) -> dict[str, str]:
    return {names.ROLE_LABEL: names.VERIFIER_ROLE, names.POOL_LABEL: pool["metadata"]["name"]}


def _owned(pool: Json, api_version: str, kind: str, spec: Json, annotations: Json) -> Json:
    metadata = {
        "name": workload_name(pool["metadata"]["name"]),
        "namespace": pool["metadata"]["namespace"],
        "labels": _labels(pool),
        "annotations": annotations | {names.SPEC_HASH_ANNOTATION: short_hash([spec, annotations])},
        "ownerReferences": [owner_reference(pool)],
    }
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}
