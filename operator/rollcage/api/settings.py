"""The administrator's settings. The chart renders them from its values, which hold the defaults."""

from rollcage.api.base import Json, Model
from rollcage.api.quantities import Bytes, Cpu
from rollcage.api.rates import RateCard
from rollcage.api.sandbox.network import Egress

SETTINGS_VARIABLE = "ROLLCAGE_SETTINGS"


class Images(Model):
    operator: str
    agent: str
    verifier: str
    # Empty after an upgrade that names each other image, and not this one.
    tools: str = ""
    pull_policy: str
    pull_secrets: list[str]


class DefaultResources(Model):
    cpu: Cpu
    memory: Bytes
    disk: Bytes


class DefaultRequests(Model):
    cpu: Cpu | None = None
    memory: Bytes | None = None
    disk: Bytes | None = None


class Placement(Model):
    node_selector: dict[str, str]
    tolerations: list[Json]


class CapacitySettings(Model):
    spot: Placement
    on_demand: Placement


class SandboxSettings(Model):
    runtime_class_name: str
    allowed_runtime_classes: list[str]
    default_resources: DefaultResources
    default_requests: DefaultRequests
    cpu_limit: Cpu
    priority_class_name: str
    allowance_seconds: int
    node_lost_seconds: int
    warm_seconds: int
    # `helm upgrade --reuse-values` from a chart without it leaves it out.
    max_starting: int = 0
    disruption_budget: bool
    network_policies: bool
    allow_open_network: bool = False
    dns_peers: list[Json]
    capacity: CapacitySettings
    # The rest are not chart values. Only `rollcage.testing` sets them, so as not to wait.
    max_restart_pause_seconds: int = 60
    # The kubelet of a machine that is shutting down has ended by then.
    shutdown_seconds: float = 10
    # Two operators' clocks may differ by this much.
    clock_slack_seconds: float = 5


class VerifierResources(Model):
    cpu: Cpu
    memory: Bytes


class VerifierSettings(Model):
    allowed_runtime_classes: list[str]
    resources: VerifierResources
    priority_class_name: str
    cache_volume: Json
    vllm_image: str
    trusted_images: list[str]
    callers: list[Json]
    env: dict[str, str]


class BuildSettings(Model):
    repository: str = ""
    secret: str = ""
    mirror: str = ""
    plain_http: bool = False
    egress: list[Egress] = []
    resources: DefaultRequests = DefaultRequests()
    timeout_seconds: int = 1800


class Builder(BuildSettings):
    """What clients are told, since they start the builds."""

    image: str


class E2bSettings(Model):
    url: str = ""
    domain: str = ""
    sandbox: Json = {}


class EnergySettings(Model):
    cpu_watts: float = 0
    memory_gib_watts: float = 0
    gpu_watts: float = 0
    pue: float = 1
    carbon_grams_per_kwh: float | None = None


class CostSettings(Model):
    rate_card: RateCard | None = None
    gpu_type_label: str = ""
    # The address of their metrics, if the chart runs them.
    gpu_monitors: str | None = None
    energy: EnergySettings = EnergySettings()


class Settings(Model):
    # The operator's own namespace, and the ones it serves (all, if empty).
    namespace: str
    namespaces: list[str]
    lease_name: str
    gateway_name: str
    # Its Service. Empty if the chart runs no proxy.
    proxy_name: str = ""
    allow_unsafe_specs: bool
    images: Images
    sandbox: SandboxSettings
    verifier: VerifierSettings
    builds: BuildSettings = BuildSettings()
    e2b: E2bSettings = E2bSettings()
    costs: CostSettings = CostSettings()
    # Not a chart value: the operator finds these out.
    own_addresses: list[str] = []

    @property
    def scopes(self) -> list[str | None]:
        """What to list in: each served namespace, or None for all."""
        return [*self.namespaces] if self.namespaces else [None]
