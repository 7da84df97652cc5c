"""The first process of the cluster's namespaces: its network, control plane, services and nodes.

It is given two sockets that listen on the host's loopback, the only ways in from outside.
"""

import asyncio
import contextlib
import socket
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from rollcage.local import layout, registry
from rollcage.local.node import command as node_command
from rollcage.local.shell import run
from rollcage.local.supervisor import Command, supervise

_API_ANSWERS = Path("/run/api-answers")
_COREFILE = f"""
.:53 {{
    bind {layout.CONTROL_PLANE_IP}
    kubernetes cluster.local {{
        kubeconfig "{layout.INNER_KUBECONFIG}"
        ttl 2
    }}
}}
"""


def main() -> None:
    api, e2b = (socket.socket(fileno=int(sys.argv[place])) for place in (1, 3))
    api.set_inheritable(False)
    e2b.set_inheritable(False)
    run("mount", "-t", "tmpfs", "tmpfs", "/run")
    _create_network()
    Path("/run/Corefile").write_text(_COREFILE)
    for relay in (
        _relay(api, "127.0.0.1", layout.API_PORT, on_answer=_API_ANSWERS.touch),
        _relay(e2b, layout.node_ip(layout.NODES[0]), layout.E2B_NODE_PORT),
    ):
        threading.Thread(target=asyncio.run, args=(relay,), daemon=True).start()
    components = _components()
    needs_api = set(components) - {"etcd", "apiserver", "registry", *layout.NODES}
    supervise(components, after=dict.fromkeys(needs_api, _API_ANSWERS))


def _create_network() -> None:
    steps = [
        "link set lo up",
        # A fixed address, since a bridge otherwise takes that of one of its ports.
        "link add nodes address 02:00:00:00:00:01 type bridge",
        f"address add {layout.CONTROL_PLANE_IP}/24 dev nodes",
        "link set nodes up",
    ]
    for node in layout.NODES:
        steps += [
            f"netns add {node}",
            f"link add {node} type veth peer name eth0 netns {node}",
            f"link set {node} master nodes up",
            f"route add {layout.pod_range(node)} via {layout.node_ip(node)}",
        ]
    steps.append(f"route add {layout.SERVICE_RANGE} via {layout.node_ip(layout.NODES[0])}")
    run("ip", "-batch", "-", stdin="\n".join(steps))
    for node in layout.NODES:
        steps = [
            "link set lo up",
            f"address add {layout.node_ip(node)}/24 dev eth0",
            "link set eth0 up",
            f"route add default via {layout.CONTROL_PLANE_IP}",
            *(
                f"route add {layout.pod_range(other)} via {layout.node_ip(other)}"
                for other in layout.NODES
                if other != node
            ),
        ]
        run("ip", "-netns", node, "-batch", "-", stdin="\n".join(steps))


def _components() -> dict[str, Command]:
    pki = layout.PKI
    client = [
        f"--kubeconfig={layout.INNER_KUBECONFIG}",
        "--leader-elect=false",
        "--kube-api-qps=500",
        "--kube-api-burst=1000",
    ]
    return {
        "etcd": ["etcd", "--data-dir=/run/etcd"],
        "apiserver": [
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            f"--advertise-address={layout.CONTROL_PLANE_IP}",
            f"--tls-cert-file={pki}/api.crt",
            f"--tls-private-key-file={pki}/api.key",
            f"--client-ca-file={pki}/ca.crt",
            f"--service-account-key-file={pki}/accounts.key",
            f"--service-account-signing-key-file={pki}/accounts.key",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-cluster-ip-range={layout.SERVICE_RANGE}",
            "--authorization-mode=RBAC",
            # As on OpenShift, so that the chart's RBAC is held to the stricter rule.
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            "--allow-privileged",
            "--feature-gates=ImageVolume=true",
            "--kubelet-preferred-address-types=InternalIP",
            f"--kubelet-client-certificate={pki}/admin.crt",
            f"--kubelet-client-key={pki}/admin.key",
        ],
        "controller-manager": [
            "kube-controller-manager",
            *client,
            f"--service-account-private-key-file={pki}/accounts.key",
            f"--root-ca-file={pki}/ca.crt",
            "--node-monitor-grace-period=30s",
        ],
        "scheduler": ["kube-scheduler", *client],
        "dns": ["coredns", "-conf", "/run/Corefile"],
        "registry": registry.configure(),
        "network-policy": [
            *(sys.executable, "-m", "rollcage.local.network_policy", *layout.NODES),
            f"--kubeconfig={layout.INNER_KUBECONFIG}",
            # So that `rollcage local exec` can stand in for a trainer's pod.
            f"--trust={layout.CONTROL_PLANE_IP}",
        ],
        **{name: node_command(name) for name in layout.NODES},
    }


async def _relay(
    listener: socket.socket, host: str, port: int, on_answer: Callable[[], None] = lambda: None
) -> None:
    async def pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(1 << 16):
                writer.write(data)
                await writer.drain()

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError):
            inner_reader, inner_writer = await asyncio.open_connection(host, port)
            on_answer()
            await asyncio.gather(pump(reader, inner_writer), pump(inner_reader, writer))

    await (await asyncio.start_server(relay, sock=listener, backlog=1024)).serve_forever()


if __name__ == "__main__":
    main()
