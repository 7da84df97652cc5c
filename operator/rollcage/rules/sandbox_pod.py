"""The pod of one attempt."""

from rollcage.api import names
from rollcage.api.base import Json
from rollcage.api.episode import EpisodeSpec, EpisodeStatus
from rollcage.api.quantities import amount
from rollcage.api.sandbox import Capacity, Resources
from rollcage.api.settings import Placement, SandboxSettings, Settings
from rollcage.api.verdicts import Reason
from rollcage.rules import deadlines
from rollcage.rules.batch import kueue_labels
from rollcage.rules.containment import AGENT_FOLDER, AGENT_VOLUME
from rollcage.rules.endings import CannotStart
from rollcage.rules.episode import current_attempt
from rollcage.rules.pod_template import merge
from rollcage.rules.views import owner_reference

# "void", unlike "none" or no value, makes NVIDIA's runtime ignore the image's own variables.
NO_GPUS = {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}
GPU_TOLERATION = {"key": names.GPU_RESOURCE, "operator": "Exists", "effect": "NoSchedule"}
DO_NOT_EVICT = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}

_AGENT = f"{AGENT_FOLDER}/agent"
# The agent ends at once on SIGTERM. This is for one that the policy has frozen.
_GRACE_SECONDS = 2
_PROBE_FAILURES = 6
_PROBES_IN_ALLOWANCE = 9


def pod_manifest(
    episode: Json,
    spec: EpisodeSpec,
    status: EpisodeStatus,
    settings: Settings,
    *,
    token_hash: str,
    egress_label: str | None,
) -> Json:
    metadata, sandbox = episode["metadata"], settings.sandbox
    labels = {
        **kueue_labels(episode),
        names.ROLE_LABEL: names.SANDBOX_ROLE,
        names.EPISODE_LABEL: metadata["name"],
        names.ATTEMPT_LABEL: str(status.restarts),
    }
    if batch := metadata.get("labels", {}).get(names.BATCH_LABEL):
        labels[names.BATCH_LABEL] = batch
    if egress_label:
        labels[names.EGRESS_LABEL] = egress_label
    if is_protected(spec, sandbox):
        labels[names.PROTECTED_LABEL] = "true"
    placement = _placement(spec.capacity, status, sandbox)
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": current_attempt(metadata["name"], status).pod,
            "namespace": metadata["namespace"],
            "labels": labels,
            "annotations": DO_NOT_EVICT
            | {"kubectl.kubernetes.io/default-container": names.SANDBOX_CONTAINER},
            "ownerReferences": [owner_reference(episode)],
            "finalizers": [names.FINALIZER],
        },
        "spec": {
            **contained(settings),
            "runtimeClassName": spec.runtime_class_name or sandbox.runtime_class_name,
            "priorityClassName": sandbox.priority_class_name,
            "restartPolicy": "Never",
            "activeDeadlineSeconds": deadlines.at_creation(spec, sandbox.allowance_seconds),
            "terminationGracePeriodSeconds": _GRACE_SECONDS,
            "nodeSelector": placement.node_selector,
            "tolerations": placement.tolerations + ([GPU_TOLERATION] if spec.resources.gpu else []),
            "volumes": [{"name": AGENT_VOLUME, "emptyDir": {}}],
            "initContainers": [_installer(spec, settings)],
            "containers": [_sandbox(spec, sandbox, token_hash)],
        },
    }
    merged: Json = merge(pod, spec.pod_template)
    return merged


def contained(settings: Settings) -> Json:
    """What every pod that the operator creates has."""
    return {
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
        "imagePullSecrets": [{"name": name} for name in settings.images.pull_secrets],
    }


def is_protected(spec: EpisodeSpec, sandbox: SandboxSettings) -> bool:
    return sandbox.disruption_budget if spec.disruption_budget is None else spec.disruption_budget


def disruption_budget(namespace: str) -> Json:
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {
            "name": "rollcage-sandboxes",
            "namespace": namespace,
            "labels": {names.ROLE_LABEL: names.SANDBOX_ROLE},
        },
        "spec": {
            "selector": {"matchLabels": {names.PROTECTED_LABEL: "true"}},
            # Pods whose owner has no scale can only have a whole number here.
            "minAvailable": 2**31 - 1,
        },
    }


def variables(episode_name: str, spec: EpisodeSpec, attempt: int) -> dict[str, str]:
    """Given to each command by the agent. In the pod's spec, $(...) in them would be expanded."""
    return {
        **(spec.env or {}),
        "ROLLCAGE_TASK_ID": spec.task_id or episode_name,
        "ROLLCAGE_ROLLOUT": str(spec.rollout),
        "ROLLCAGE_ATTEMPT": str(attempt),
        "ROLLCAGE_SEED": str(spec.seed),
    }


def _installer(spec: EpisodeSpec, settings: Settings) -> Json:
    return {
        "name": "install-agent",
        "image": settings.images.agent,
        "imagePullPolicy": settings.images.pull_policy,
        "args": ["install", _AGENT],
        "env": [NO_GPUS],
        # Without limits here too, the pod as a whole has none, and gVisor's is the pod's.
        "resources": _resources(spec.resources.but(gpu=0), settings.sandbox),
        "volumeMounts": [{"name": AGENT_VOLUME, "mountPath": AGENT_FOLDER}],
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }


def _sandbox(spec: EpisodeSpec, sandbox: SandboxSettings, token_hash: str) -> Json:
    secrets = [
        {"name": name, "valueFrom": {"secretKeyRef": key.to_json()}}
        for name, key in (spec.secret_env or {}).items()
    ]
    period = sandbox.allowance_seconds // _PROBES_IN_ALLOWANCE
    return {
        "name": names.SANDBOX_CONTAINER,
        "image": spec.image,
        "command": [_AGENT, "serve", "--token-sha256", token_hash],
        "env": secrets + ([] if spec.resources.gpu else [NO_GPUS]),
        "resources": _resources(spec.resources, sandbox),
        "volumeMounts": [{"name": AGENT_VOLUME, "mountPath": AGENT_FOLDER, "readOnly": True}],
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["NET_RAW", "MKNOD"]},
        },
        # An agent that the policy froze must die before the pod's deadline, which would give a
        # restart. The kubelet judges that, so a network fault at the operator is never blamed.
        "livenessProbe": {
            "httpGet": {"port": names.AGENT_HEALTH_PORT},
            "periodSeconds": period,
            "timeoutSeconds": period,
            "failureThreshold": _PROBE_FAILURES,
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }


def _resources(wanted: Resources, sandbox: SandboxSettings) -> Json:
    default, request = sandbox.default_resources, sandbox.default_requests
    gpus = {names.GPU_RESOURCE: str(wanted.gpu)} if wanted.gpu else {}
    return {
        "requests": {
            "cpu": wanted.cpu or request.cpu or default.cpu,
            "memory": wanted.memory or request.memory or default.memory,
            "ephemeral-storage": wanted.disk or request.disk or default.disk,
            **gpus,
        },
        "limits": {
            "cpu": max(wanted.cpu or default.cpu, sandbox.cpu_limit, key=amount),
            "memory": wanted.memory or default.memory,
            "ephemeral-storage": wanted.disk or default.disk,
            **gpus,
        },
    }


def _placement(
    capacity: Capacity | None, status: EpisodeStatus, sandbox: SandboxSettings
) -> Placement:
    if capacity is None:
        return Placement(node_selector={}, tolerations=[])
    spot, on_demand = sandbox.capacity.spot, sandbox.capacity.on_demand
    # Both are checked from the first attempt, not when a preemption needs the second.
    for name, placement, unused in (
        ("spot", spot, Capacity.ON_DEMAND),
        ("onDemand", on_demand, Capacity.SPOT),
    ):
        if capacity is not unused and not placement.node_selector:
            message = f"capacity: {capacity} needs the chart's sandbox.capacity.{name}.nodeSelector"
            raise CannotStart(Reason.INVALID_SPEC, message)
    moved = capacity is Capacity.SPOT_THEN_ON_DEMAND and status.preemptions > 0
    return on_demand if capacity is Capacity.ON_DEMAND or moved else spot
