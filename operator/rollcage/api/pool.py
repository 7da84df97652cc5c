"""GPUVerifierPool: GPU pods behind a Service, which score episodes with a model."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from rollcage.api.base import (
    Conditions,
    FreeForm,
    Model,
    ObjectName,
    Resource,
    rule,
    with_rules,
)
from rollcage.api.quantities import Bytes, Cpu
from rollcage.api.sandbox import GpuCount

_NEEDS_DEVICE = "with no GPU, the pool needs allowCpu: true"
_MIN_ABOVE_MAX = "minReplicas is above maxReplicas"


class PoolResources(Model):
    cpu: Cpu | None = None
    """Cores to request. The chart's default if omitted."""
    memory: Bytes | None = None
    """Memory, as request and limit. The chart's default if omitted."""
    gpu: GpuCount = 1
    """Whole NVIDIA GPUs. The model is loaded on the first."""


class PoolSpec(Model):
    """The model to serve. A change rolls the replicas."""

    model_config = with_rules(
        rule("self.resources.gpu > 0 || self.allowCpu", _NEEDS_DEVICE, "resources.gpu"),
        rule(
            "!has(self.maxReplicas) || self.minReplicas <= self.maxReplicas",
            _MIN_ABOVE_MAX,
            "minReplicas",
        ),
    )

    mode: Literal["Model"] = "Model"
    """Model: serve a reward model to many episodes at once."""
    engine: Literal["transformers"] = "transformers"
    """What serves it."""
    model: Annotated[str, Field(min_length=1, max_length=1024)]
    """A sequence-classification model: its name on the Hugging Face hub, or a path on a volume.
    The score is its last logit."""
    resources: PoolResources = PoolResources()
    """What each replica is given."""
    allow_cpu: bool = False
    """Serve on the CPU when no GPU answers. Otherwise such a replica never becomes ready."""
    min_replicas: Annotated[int, Field(ge=0, le=1000)] = 1
    """The pool runs this many replicas, and at least one."""
    max_replicas: Annotated[int, Field(ge=1, le=1000)] | None = None
    """The pool never runs more."""
    runtime_class_name: ObjectName | None = None
    """For clusters where GPUs need a RuntimeClass, such as `nvidia`."""
    pod_template: FreeForm | None = None
    """{metadata, spec}, merged into the pods last, within the same limits as a sandbox's."""

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        if not self.resources.gpu and not self.allow_cpu:
            raise ValueError(f"resources.gpu: {_NEEDS_DEVICE}")
        if self.max_replicas is not None and self.min_replicas > self.max_replicas:
            raise ValueError(_MIN_ABOVE_MAX)
        return self


class PoolStatus(Model):
    """Whether the pool can score."""

    replicas: int = 0
    """Pods that exist."""
    ready_replicas: int = 0
    """Pods that have loaded the model."""
    endpoint: str | None = None
    """The pool's address inside the cluster."""
    conditions: Conditions = []
    """Ready: a replica can score. If none can, its message says why."""


class GPUVerifierPool(Resource):
    """GPU pods that score episodes with a reward model."""

    plural: ClassVar[str] = "gpuverifierpools"
    short_name: ClassVar[str] = "vpool"
    columns: ClassVar[list[tuple[str, str, str]]] = [
        ("Model", "string", ".spec.model"),
        ("Replicas", "integer", ".status.replicas"),
        ("Ready", "integer", ".status.readyReplicas"),
        ("Status", "string", '.status.conditions[?(@.type=="Ready")].reason'),
        ("Endpoint+", "string", ".status.endpoint"),
        ("Message+", "string", '.status.conditions[?(@.type=="Ready")].message'),
    ]
    name_limit: ClassVar[tuple[str, str]] = (
        "^[a-z]([-a-z0-9]{0,52}[a-z0-9])?$",
        "metadata.name names a Service: 54 letters, digits or dashes at most, a letter first",
    )

    spec: PoolSpec
    status: PoolStatus = PoolStatus()
