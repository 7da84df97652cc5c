"""The episode that builds an image. A Dockerfile is untrusted, so it is that episode's policy.

Setup pulls the base images with the registry's login, and removes it. Buildah then runs as an
ordinary user, in a user namespace. Once all its processes are dead, the grader gets the login
again, and the way to the registry, and pushes.
"""

import ipaddress
import re
import shlex
from collections.abc import Mapping, Sequence

from rollcage.api.base import Json
from rollcage.api.resources.episode import EpisodeStatus
from rollcage.api.sandbox.commands import for_shell
from rollcage.api.settings import Builder
from rollcage.api.verdicts import Outcome, verdict_name
from rollcage.rules.pods.images import full_name

USER = "100000:100000"
INPUT = "/build/in"
# There, if the registry has the image already.
PUSHED = "/root/pushed"

_LOGIN, _OUTPUT = "/login/config.json", "/build/out"
# An episode's message has 1,024.
_LOG_CHARACTERS = 850
_TTL_SECONDS = 600
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_AS_USER = (
    *("unshare", "--user", "--mount", "--map-users=100000,0,65536", "--map-groups=100000,0,65536"),
    *("--setuid=0", "--setgid=0", "sh", "-c"),
    "for folder in /root /run /var/lib /var/cache; do mount -t tmpfs none $folder; done; "
    # Buildah makes /dev read-only. Under gVisor that stops `>/dev/null`, unless it is a mount too.
    "for device in /dev/*; do [ ! -c $device ] || [ -L $device ] || mount --bind $device $device; "
    'done; exec "$@"',
    *("sh", "env", "TMPDIR=/build/tmp", "buildah", "--root=/build/storage", "--runroot=/build/run"),
    "--storage-driver=vfs",  # gVisor has no overlay on an overlay
)
_NO_NAMESPACES = (
    "builds need user namespaces, which a RuntimeClass such as gVisor has and runc refuses"
)


def episode_spec(builder: Builder, name: str, bases: Sequence[str], force: bool) -> Json:
    """`name` is the image's, with its tag."""
    own = "--tls-verify=false" if builder.plain_http else "--tls-verify"
    target = shlex.quote(f"docker://{name}")
    setup = [
        "set -e; mkdir -p /login /build/tmp /var/cache; trap 'rm -r /login' EXIT",
        f"if {str(not force).lower()} && skopeo inspect {own} --no-tags "
        f"--format '{{{{.Digest}}}}' {target} >/root/found",
        f"then mv /root/found {PUSHED}; exit; fi",
        f"unshare --user true || {{ echo {_NO_NAMESPACES}; exit 1; }}",
        f"chown -R {USER} /build",
        f'as_user() {{ {shlex.join(_AS_USER)} "$@"; }}',
    ]
    for number, base in enumerate(bases):
        is_ours = builder.plain_http and _host(base) == _host(builder.repository)
        sources = [(own, _mirrored(builder.mirror, base))] if builder.mirror else []
        sources.append((own if is_ours else "--tls-verify", base))
        pulls = (
            f"as_user pull -q {tls} {shlex.quote(f'docker://{each}')}" for tls, each in sources
        )
        setup += [f"id=$({' || '.join(pulls)})", f'as_user tag "$id" {_local(number)}']
    to_registry = f"{own.replace('--', '--dest-')} --digestfile {PUSHED} dir:{_OUTPUT} {target}"
    push = f"[ -e {_OUTPUT}/manifest.json ] && skopeo copy -q {to_registry}"
    login = {"secret": builder.secret, "key": ".dockerconfigjson", "path": _LOGIN}
    logins = {"filesFrom": [login]} if builder.secret else {}
    registries = [_way_to(each) for each in (builder.repository, builder.mirror) if each]
    outside = [{"internet": True}, *registries]
    return {
        "image": builder.image,
        **logins,
        "env": {"REGISTRY_AUTH_FILE": _LOGIN} if builder.secret else {},
        "setup": for_shell("\n".join(setup)),
        "reward": {
            **logins,
            "command": for_shell(f"[ -e {PUSHED} ] || {{ {push}; }} && cat {PUSHED}"),
            "timeoutSeconds": builder.timeout_seconds,
        },
        "network": {
            "setup": outside,
            "egress": [entry.to_json() for entry in builder.egress],
            "grader": outside,
        },
        "resources": builder.resources.to_json(),
        "startTimeoutSeconds": builder.timeout_seconds,
        "budgetSeconds": builder.timeout_seconds,
        "ttlSecondsAfterFinished": _TTL_SECONDS,
    }


def command(bases: Sequence[str], target: str | None, args: Mapping[str, str]) -> list[str]:
    return [
        *("env", "-u", "REGISTRY_AUTH_FILE", *_AS_USER),
        *("build", "--isolation=chroot", "--format=docker", f"--tag=dir:{_OUTPUT}"),
        # The client has applied .dockerignore.
        *(f"--file={INPUT}/Dockerfile", "--ignorefile=/dev/null"),
        f"--build-context=rollcage-copies={INPUT}/copies",
        *(f"--build-context={base}=docker-image://{_local(n)}" for n, base in enumerate(bases)),
        *([f"--target={target}"] if target else []),
        *(f"--build-arg={name}={value}" for name, value in args.items()),
        f"{INPUT}/context",
    ]


def pushed_digest(status: EpisodeStatus) -> str | None:
    found = _DIGEST.findall(status.attempts[-1].reward_output or "") if status.reward else []
    return found[-1] if found else None


def failure(episode: str, status: EpisodeStatus) -> str:
    attempt = status.attempts[-1] if status.attempts else None
    log = (attempt and (attempt.reward_output or attempt.output)) or ""
    cause = ""
    if status.outcome is not Outcome.COMPLETED:
        cause = f" ({verdict_name(status.outcome, status.reason)})"
        log = log if status.message is None or status.message in log else f"{log}\n{status.message}"
    end = log.strip()[-_LOG_CHARACTERS:]
    return f"the build failed{cause}. `rollcage logs {episode}` has more than this:\n{end}"


def _local(number: int) -> str:
    return f"localhost/base-{number}"


def _host(image: str) -> str:
    first, slash, _ = image.partition("/")
    return first if slash and re.search(r"[.:]|^localhost$", first) else ""


def _mirrored(mirror: str, image: str) -> str:
    name = full_name(image)
    if host := _host(name):
        return f"{mirror}/{host.replace(':', '_')}{name.removeprefix(host)}"
    return f"{mirror}/{name}" if "/" in name else f"{mirror}/library/{name}"


def _way_to(registry: str) -> Json:
    """It may have a private address, which `internet` leaves out."""
    found = re.fullmatch(r"\[?(.*?)\]?(?::(\d+))?", registry.partition("/")[0])
    assert found
    ports = [int(found[2])] if found[2] else [80, 443]
    try:
        return {"cidr": str(ipaddress.ip_network(found[1])), "ports": ports}
    except ValueError:
        return {"host": found[1], "ports": ports}
