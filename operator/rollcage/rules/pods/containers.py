"""The containers of a sandbox's pod, and their volumes, made to behave as Docker's do.

In the order of their start: one that copies the agent, a gate that waits until the network is shown
closed, each service, and the sandbox. The kubelet runs the health checks between them.
"""

import math
import re
from dataclasses import dataclass

from rollcage.api import names
from rollcage.api.base import Json
from rollcage.api.quantities import amount
from rollcage.api.sandbox.containers import Container, SecretKey, Service, ServiceResources
from rollcage.api.sandbox.spec import Resources, SandboxSpec
from rollcage.api.settings import DefaultResources, Settings
from rollcage.rules.pods.containment import AGENT_FOLDER, AGENT_VOLUME, DEVICE_VARIABLES
from rollcage.rules.pods.pod_template import short_hash

AGENT = f"{AGENT_FOLDER}/agent"
# These stand in a blueprint for what each pod has of its own.
TOKEN_HASH, SERVICE_TOKEN_HASH = "ROLLCAGE-TOKEN-SHA256", "ROLLCAGE-SERVICE-SHA256"
# "void", unlike "none" or no value, makes NVIDIA's runtime ignore the image's own variables.
NO_GPUS = {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}
# The agent ends at once on SIGTERM. This is for one that the policy has frozen.
GRACE_SECONDS = 2

_COPIES_AGENT = "install-agent"
_PROBE_FAILURES = 6
_PROBES_IN_ALLOWANCE = 9
_HEALTH_CHECK_SECONDS = 30
ROOMY = ServiceResources(memory="4Gi", disk="10Gi")
_ROOMY_SERVICE = ServiceResources(memory="2Gi", disk="5Gi")
_ONLY_WAITS = re.compile(
    r"((/usr)?/bin/)?((ba)?sh -c )?(exec )?(tail -[fF] /dev/null|sleep (inf|infinity))"
)
_POD_VARIABLE = re.compile(r"[-._a-zA-Z][-._a-zA-Z0-9]*")
_HOSTS_VOLUME, _HOSTS_FOLDER = "rollcage-hosts", "/hosts"
_TOKEN = ["--token-sha256", TOKEN_HASH]
# gVisor puts an empty /tmp in memory. With the runtime's file there, it is left on the root's disk.
_KEEPS_TMP_ON_DISK = "/tmp/.rollcage"


def only_waits(argv: list[str]) -> bool:
    return bool(_ONLY_WAITS.fullmatch(" ".join(argv)))


def notice_seconds(spec: SandboxSpec) -> int:
    return spec.checkpoint.notice_seconds if spec.checkpoint else 0


def host_names(spec: SandboxSpec) -> dict[str, str]:
    """The containers share one network, so each service is on loopback."""
    extra = (spec.container and spec.container.extra_hosts) or {}
    return {service.name: "127.0.0.1" for service in spec.services or ()} | extra


def settle_defaults(pod: Json, has_own_kernel: bool) -> None:
    """Fills in what depends on the podTemplate, once that has been merged."""
    own = next(c for c in pod["containers"] if c["name"] == names.SANDBOX_CONTAINER)
    wishes = own["securityContext"]
    is_restricted = (pod["securityContext"] | wishes).get("runAsNonRoot")
    for container in (own, *pod["initContainers"]):
        context = container.setdefault("securityContext", {})
        # sudo needs it. On the node's own kernel, root is too close to that kernel.
        context.setdefault("allowPrivilegeEscalation", has_own_kernel and not is_restricted)
        if wishes.get("runAsNonRoot"):  # Pod Security asks it of those that no podTemplate can name
            context.setdefault("runAsNonRoot", True)
    if wishes.get("readOnlyRootFilesystem"):
        del own["terminationMessagePath"]


def with_image_volume(pod: Json) -> Json:
    """The same pod, with the agent's image mounted in place of the container that copies it."""
    spec = pod["spec"]
    (copier,) = (each for each in spec["initContainers"] if each["name"] == _COPIES_AGENT)
    image = {"reference": copier["image"], "pullPolicy": copier["imagePullPolicy"]}
    others = [each for each in spec["volumes"] if each["name"] != AGENT_VOLUME]
    changes = {
        "initContainers": [each for each in spec["initContainers"] if each is not copier],
        "volumes": [{"name": AGENT_VOLUME, "image": image}, *others],
    }
    return pod | {"spec": spec | changes}


@dataclass(frozen=True)
class Containers:
    spec: SandboxSpec
    settings: Settings
    # The proxy's, if the pod uses it.
    variables: dict[str, str]

    def fields(self) -> Json:
        services = [self._service(each, port) for each, port in self._services_and_ports()]
        first, sandbox = [*self._own_first(), *services], self._sandbox()
        mounted = {mount["name"] for c in (*first, sandbox) for mount in c["volumeMounts"]}
        volumes = [
            {"name": name, "emptyDir": {"medium": "Memory"} if name.startswith("shm-") else {}}
            for name in sorted(mounted)
        ]
        return {"volumes": volumes, "initContainers": first, "containers": [sandbox]}

    def _services_and_ports(self) -> list[tuple[Service, int]]:
        return [(s, names.SERVICE_AGENT_PORT + n) for n, s in enumerate(self.spec.services or ())]

    @property
    def _entrypoint(self) -> Container | None:
        """None if nothing of the image needs to run, so that the agent can be PID 1."""
        own = self.spec.container or (Container() if self.spec.entrypoint else None)
        if own and own.entrypoint is not None:
            argv = [*own.entrypoint, *(own.command or ())]
            return own if argv and not only_waits(argv) else None
        return own

    def _own_first(self) -> list[Json]:
        mount = {"name": AGENT_VOLUME, "mountPath": AGENT_FOLDER}
        first = [self._of_agent(_COPIES_AGENT, ["install", AGENT], [mount])]
        if hosts := host_names(self.spec):
            # Not hostAliases, which refuses a name such as web_browser.
            lines = "".join(f"{address}\t{name}\n" for name, address in hosts.items())
            args = ["gate", *_TOKEN, "--hosts", lines, "--hosts-folder", _HOSTS_FOLDER]
            mount = {"name": _HOSTS_VOLUME, "mountPath": _HOSTS_FOLDER}
            first.append(self._of_agent(names.GATE_CONTAINER, args, [mount]))
        elif self._entrypoint and not self.settings.sandbox.allow_open_network:
            first.append(self._of_agent(names.GATE_CONTAINER, ["gate", *_TOKEN], []))
        return first

    def _of_agent(self, name: str, args: list[str], mounts: list[Json]) -> Json:
        return {
            "name": name,
            "image": self.settings.images.agent,
            "imagePullPolicy": self.settings.images.pull_policy,
            "args": args,
            "env": [NO_GPUS],
            "volumeMounts": mounts,
            # Without limits here too, the pod as a whole has none, and gVisor's is the pod's.
            "resources": self._resources(self.spec.resources, ROOMY),
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "capabilities": {"drop": ["ALL"]},
            },
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }

    def _sandbox(self) -> Json:
        spec, gpus = self.spec, self.spec.resources.gpu
        period = self.settings.sandbox.allowance_seconds // _PROBES_IN_ALLOWANCE
        resources = self._resources(spec.resources, ROOMY, gpus)
        own = self._of_task(names.SANDBOX_CONTAINER, spec.container or Container(), resources)
        env = dict(spec.env or {}) if self._entrypoint else {}  # commands get it from the agent
        if ports := [f"{s.name}={port}" for s, port in self._services_and_ports() if not s.once]:
            env["ROLLCAGE_SERVICES"] = ",".join(ports)
        if spec.user or (spec.reward and spec.reward.user):  # only root can act as another
            own["securityContext"] |= {"runAsUser": 0, "runAsGroup": 0}
        return own | {
            "image": spec.image,
            **self._how_to_start(),
            "env": self._env(env, spec.secret_env, resources) + ([] if gpus else [NO_GPUS]),
            # An agent that the policy froze must die before the pod's deadline, which would give a
            # restart. The kubelet judges that, so a network fault at the operator is never blamed.
            "livenessProbe": {
                "httpGet": {"port": names.AGENT_HEALTH_PORT},
                "periodSeconds": period,
                "timeoutSeconds": period,
                "failureThreshold": _PROBE_FAILURES,
                **({"terminationGracePeriodSeconds": GRACE_SECONDS} if spec.checkpoint else {}),
            },
        }

    def _how_to_start(self) -> Json:
        hooks: Json = {}
        if seconds := notice_seconds(self.spec):
            notice = {"port": names.AGENT_HEALTH_PORT, "path": f"/notice?wait={seconds}"}
            hooks["preStop"] = {"httpGet": notice}
        if not (own := self._entrypoint):
            return {"command": [AGENT, "serve", *_TOKEN]} | ({"lifecycle": hooks} if hooks else {})
        # Kubernetes does not say what an image's entrypoint is, so only the runtime can start it.
        detach = [AGENT, "detach", *_TOKEN]
        if only_waits(own.command or []):
            own = own.replace(command=[AGENT, "idle", *_TOKEN])
            detach.append("--expect-idle")
        return _process(own) | {"lifecycle": hooks | {"postStart": {"exec": {"command": detach}}}}

    def _service(self, service: Service, port: int) -> Json:
        resources = self._resources(service.resources or ServiceResources(), _ROOMY_SERVICE)
        own = self._of_task(service.container_name, service, resources) | _process(service)
        env = self._env(service.env or {}, service.secret_env, resources)
        own |= {"image": service.image, "env": [*env, NO_GPUS]}
        ids = map(int, service.user.split(":")) if service.user else ()
        own["securityContext"] |= dict(zip(("runAsUser", "runAsGroup"), ids, strict=False))
        if service.once:
            return own
        detach = [AGENT, "detach", "--token-sha256", SERVICE_TOKEN_HASH, "--quiet"]
        detach += ["--listen", f"127.0.0.1:{port}", "--health", "127.0.0.1:0"]
        return own | {
            "restartPolicy": "Always",
            "lifecycle": {"postStart": {"exec": {"command": detach}}},
        }

    def _of_task(self, name: str, wanted: Container, resources: Json) -> Json:
        # The runtime's own /dev/shm has 64 MiB. This one counts towards the memory limit.
        mounts: list[Json] = [
            {"name": f"shm-{short_hash({'name': name})}", "mountPath": "/dev/shm"},
            {"name": AGENT_VOLUME, "mountPath": AGENT_FOLDER, "readOnly": True},
        ]
        if host_names(self.spec):
            copy = "sandbox" if name == names.SANDBOX_CONTAINER else "services"
            mounts.append({"name": _HOSTS_VOLUME, "mountPath": "/etc/hosts", "subPath": copy})
        for mount in wanted.mounts or ():
            volume = f"shared-{short_hash({'name': mount.volume})}"
            mounts.append(
                {"name": volume, "mountPath": mount.path, "readOnly": bool(mount.read_only)}
            )
        own = {
            "name": name,
            "resources": resources,
            "volumeMounts": mounts,
            "securityContext": {"capabilities": {"drop": ["NET_RAW", "MKNOD"]}},
            "terminationMessagePath": _KEEPS_TMP_ON_DISK,
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }
        if wanted.working_dir:
            own["workingDir"] = wanted.working_dir
        if wanted.health_check:
            without_proxy = [AGENT, "direct"] if self.variables else []
            own["startupProbe"] = {
                "exec": {"command": [*without_proxy, *_literal(wanted.health_check)]},
                "periodSeconds": 1,
                "timeoutSeconds": _HEALTH_CHECK_SECONDS,
                "failureThreshold": 2**31 - 1,  # the episode's start time-out ends it
            }
        return own

    def _env(
        self, values: dict[str, str], secrets: dict[str, SecretKey] | None, resources: Json
    ) -> list[Json]:
        cores = math.ceil(amount(resources["limits"]["cpu"]))
        values = self.variables | values | {"ROLLCAGE_CPUS": str(cores)}
        sources: dict[str, Json] = {
            name: {"valueFrom": {"secretKeyRef": key.to_json()}}
            for name, key in (secrets or {}).items()
        }
        for name, value in values.items():
            if _POD_VARIABLE.fullmatch(name) and not DEVICE_VARIABLES.fullmatch(name):
                sources[name] = {"value": _literal([value])[0]}
        return [{"name": name, **source} for name, source in sources.items()]

    def _resources(
        self, wanted: Resources | ServiceResources, roomy: ServiceResources, gpus: int = 0
    ) -> Json:
        sandbox = self.settings.sandbox
        default, request = sandbox.default_resources, sandbox.default_requests
        memory, disk = usual_room(default, roomy if self.spec.resources.roomy else None)
        devices = {names.GPU_RESOURCE: str(gpus)} if gpus else {}
        return {
            "requests": {
                "cpu": wanted.cpu or request.cpu or default.cpu,
                "memory": wanted.memory or request.memory or memory,
                "ephemeral-storage": wanted.disk or request.disk or disk,
                **devices,
            },
            "limits": {
                "cpu": max(wanted.cpu or default.cpu, sandbox.cpu_limit, key=amount),
                "memory": wanted.memory or memory,
                "ephemeral-storage": wanted.disk or disk,
                **devices,
            },
        }


def _process(wanted: Container) -> Json:
    """With an open stdin, so that an image whose CMD is a shell stays up."""
    command, args = wanted.entrypoint, wanted.command
    if command == []:
        command, args = args, None
    given = {"command": command, "args": args}
    return {"stdin": True} | {field: _literal(argv) for field, argv in given.items() if argv}


def _literal(texts: list[str]) -> list[str]:
    """The kubelet would expand $(NAME)."""
    return [text.replace("$", "$$") for text in texts]


def usual_room(default: DefaultResources, least: ServiceResources | None) -> tuple[str, str]:
    """The memory and the disk of a container that names neither."""
    least = least or ServiceResources()
    memory = max(default.memory, least.memory or default.memory, key=amount)
    return memory, max(default.disk, least.disk or default.disk, key=amount)
