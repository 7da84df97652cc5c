"""A real Prometheus, with the chart's alert rules and ServiceMonitors."""

import asyncio
import contextlib
import json
import re
import socket
import subprocess

import yaml

from rollcage.local import chart, layout
from rollcage.local.provision import tools
from tests.support.lab import command, until
from tests.unit.builders import render

# What Grafana fills in.
_VARIABLES = {"$__rate_interval": "5m", "$__range": "1h"}


class Monitoring:
    """What the chart installs when all of `monitoring` is on."""

    def __init__(self, *options):
        on = "monitoring.serviceMonitor=true,monitoring.alerts=true,monitoring.dashboard=true"
        self.objects = render(f"--set={on}", f"--namespace={chart.NAMESPACE}", *options)
        self.monitors = self.of_kind("ServiceMonitor")
        (self.rules,) = (found["spec"] for found in self.of_kind("PrometheusRule"))
        self.alerts = {r["alert"]: r["expr"] for g in self.rules["groups"] for r in g["rules"]}
        (holder,) = self.of_kind("ConfigMap")
        self.dashboard = json.loads(holder["data"]["rollcage.json"])

    def of_kind(self, kind):
        return [found for found in self.objects if found["kind"] == kind]

    def panel_queries(self, namespace=".*"):
        variables = _VARIABLES | {"$namespace": namespace}
        return {
            (panel["title"], target["refId"]): re.sub(
                r"\$\w+", lambda found: variables[found[0]], target["expr"]
            )
            for panel in self.dashboard["panels"]
            for target in panel.get("targets", [])
        }


def metrics_in(query):
    return set(re.findall(r"rollcage_\w+", query))


def scrape_config(monitor):
    """What Prometheus Operator makes of the fields that the chart uses."""
    spec = monitor["spec"]
    (endpoint,) = spec["endpoints"]

    def relabelled(steps):
        return [{_snake_case(key): value for key, value in step.items()} for step in steps]

    wanted = {"endpoint_port_name": endpoint["port"]} | {
        "service_label_" + re.sub(r"\W", "_", label): value
        for label, value in spec["selector"]["matchLabels"].items()
    }
    steps = [
        {"action": "keep", "source_labels": [f"__meta_kubernetes_{label}"], "regex": value}
        for label, value in wanted.items()
    ] + [
        {"source_labels": [f"__meta_kubernetes_{source}"], "target_label": label}
        for source, label in (("namespace", "namespace"), ("pod_name", "pod"))
    ]
    discovery = {
        "role": "endpoints",
        "kubeconfig_file": str(layout.INNER_KUBECONFIG),
        "namespaces": {"names": spec["namespaceSelector"].get("matchNames", [])},
    }
    return {
        "job_name": monitor["metadata"]["name"],
        "honor_labels": endpoint.get("honorLabels", False),
        "kubernetes_sd_configs": [discovery],
        "relabel_configs": steps + relabelled(endpoint["relabelings"]),
        "metric_relabel_configs": relabelled(endpoint.get("metricRelabelings", [])),
    }


def _snake_case(name):
    return re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name)


class Prometheus:
    def __init__(self, address, prefix, is_running):
        self._address, self._prefix, self._is_running = address, prefix, is_running

    async def get(self, route, **parameters):
        """The answer's data, or None until Prometheus is ready."""
        self._is_running()
        done = await command(
            *(*self._prefix, "curl", "--silent", "--noproxy", "*", "--get"),
            *(word for item in parameters.items() for word in ("--data-urlencode", "=".join(item))),
            f"http://{self._address}/api/v1/{route}",
            check=False,
        )
        if not done.stdout.startswith("{"):
            return None
        answer = json.loads(done.stdout)
        assert answer["status"] == "success", (parameters, answer)
        return answer["data"]

    async def query(self, expression):
        return (await self.get("query", query=expression))["result"]

    async def wait_for(self, expression):
        return await until(lambda: self.query(expression), expression)


@contextlib.asynccontextmanager
async def running(folder, scrape_configs, rules, prefix=()):
    """On loopback, in the network that `prefix` enters."""
    program = await asyncio.to_thread(tools.install_apart, "prometheus=2") / "prometheus"
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": ["rules.yaml"],
        "scrape_configs": scrape_configs,
    }
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    (folder / "rules.yaml").write_text(yaml.safe_dump(rules))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    with (folder / "log").open("w") as log:
        argv = [*prefix, program, f"--web.listen-address={address}"]
        process = subprocess.Popen(argv, cwd=folder, stdout=log, stderr=log)

    def is_running():
        assert process.poll() is None, (folder / "log").read_text()

    try:
        server = Prometheus(address, prefix, is_running)
        await until(lambda: server.get("rules"), "Prometheus to start")
        yield server
    finally:
        process.kill()
        await asyncio.to_thread(process.wait)
