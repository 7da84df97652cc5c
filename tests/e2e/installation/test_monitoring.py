"""The chart's dashboard, alerts and ServiceMonitors, in a real Prometheus."""

import asyncio
import itertools
import re

import pytest
from aiohttp import web

from rollcage.demos import reward_model
from rollcage.local import cluster, processes
from scripts.generators.metrics import catalogue
from tests.support import prometheus
from tests.support.lab import POD_SECURITY, until

pytestmark = pytest.mark.local

KNOWN = {metric.name: metric for metrics in catalogue().values() for metric in metrics}


@pytest.fixture(scope="module")
def monitoring():
    return prometheus.Monitoring("--set=gpuMonitor.enabled=true")


@pytest.fixture
async def scraping(monitoring, tmp_path):
    jobs = [prometheus.scrape_config(monitor) for monitor in monitoring.monitors]
    async with prometheus.running(tmp_path, jobs, monitoring.rules, processes.in_network()) as it:
        yield it


def family(name):
    return name if name in KNOWN else re.sub("_(bucket|count|sum)$", "", name)


def documented(section):
    """In OpenMetrics, which Prometheus asks for, a counter's family is named without _total."""
    return {metric.name.removesuffix("_total") for metric in catalogue()[section]}


async def served_by(server, job):
    found = await server.get("targets/metadata", match_target=f'{{job="rollcage-{job}"}}')
    names = {entry["metric"] for entry in found if entry["metric"].startswith("rollcage_")}
    return {name for name in names if not name.endswith("_created")}


async def test_prometheus_scrapes_the_operator_and_every_query_is_sound(lab, scraping, monitoring):
    await lab.verdict(await lab.episode("true", "true"))
    # The label is the episode's namespace, and not the operator's.
    await scraping.wait_for(f'rollcage_episodes_total{{namespace="{lab.namespace}"}} == 1')
    await scraping.wait_for('rollcage_leader{job="rollcage-operator", node=~"node."} == 1')
    assert await served_by(scraping, "operator") == documented("The operator")

    panels = monitoring.panel_queries(lab.namespace)
    for query in [*panels.values(), *monitoring.alerts.values()]:
        await scraping.query(query)
        named = set(map(family, prometheus.metrics_in(query)))
        assert named and named <= KNOWN.keys(), query
    for title in ("Verdicts", "Time to start", "Useful pod time", "Requested cores", "Leader"):
        await scraping.wait_for(panels[title, "A"])
    assert not await scraping.query(monitoring.alerts["RollcageNoLeader"])

    groups = (await scraping.get("rules"))["groups"]
    health = {rule["name"]: rule["health"] for group in groups for rule in group["rules"]}
    assert health == dict.fromkeys(monitoring.alerts, "ok")


@pytest.mark.soak
async def test_prometheus_finds_a_pool_in_another_namespace(lab, scraping, monitoring):
    await asyncio.to_thread(cluster.add_verifier, [reward_model.MODEL], print)
    # The local cluster's models are on a host path.
    await lab.kubectl("label", "namespace", lab.namespace, f"{POD_SECURITY}-")
    await lab.create(reward_model.pool(gpus=0))
    reward = {"verifier": {"pool": reward_model.POOL, "inputFile": "/work/answer"}}
    await lab.verdict(await lab.episode("echo text >/work/answer", reward=reward))
    panels = monitoring.panel_queries(lab.namespace)
    for title in ("Tokens a second", "Queued requests", "Answers"):
        found = await scraping.wait_for(panels[title, "A"])
    labels = {"namespace": lab.namespace, "pool": reward_model.POOL, "code": "200"}
    assert labels in [series["metric"] for series in found]
    assert documented("Verifiers") <= await served_by(scraping, "verifier")


def stand_in(scrapes, is_sick):
    """Every metric with its real labels, from a cluster where all is well, or nothing is."""
    values = {
        "outcome": ["Completed", *["Disrupted", "BudgetExceeded"] * is_sick],
        "code": ["200", *["500"] * is_sick],
        "phase": ["Pending"],
        "part": ["useful"],
    }
    levels = {
        "rollcage_leader": (1, 0),
        "rollcage_gpu_healthy": (1, 0),
        "rollcage_gpu_utilization_percent": (90, 0),
        "rollcage_queue_depth": (0, 500),
        "rollcage_unstored_results": (0, 9),
    }
    troubles = ("errors", "preemptions", "spend_limits")
    lines = ['rollcage_active_episodes{namespace="stuck",phase="Pending"} 1'] * is_sick
    for name, kind, labels, _ in KNOWN.values():
        if any(trouble in name for trouble in troubles) and not is_sick:
            continue
        for chosen in itertools.product(*(values.get(label, ["x"]) for label in labels)):
            pairs = "".join(f'{k}="{v}",' for k, v in zip(labels, chosen, strict=True))
            if kind == "histogram":
                lines += [f'{name}_bucket{{{pairs}le="{le}"}} {scrapes}' for le in ("1", "+Inf")]
                lines.append(f"{name}_count{{{pairs}}} {scrapes}")
            else:
                level = scrapes if kind == "counter" else levels.get(name, (1, 1))[is_sick]
                lines.append(f"{name}{{{pairs}}} {level}")
    return "\n".join([*lines, ""])


@pytest.mark.soak
@pytest.mark.parametrize("is_sick", [False, True])
async def test_alerts_fire_on_made_up_troubles_and_not_otherwise(monitoring, tmp_path, is_sick):
    scrapes = itertools.count(1)

    async def serve(_):
        return web.Response(text=stand_in(next(scrapes), is_sick))

    app = web.Application()
    app.router.add_get("/metrics", serve)
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    job = {
        "job_name": "j",
        "static_configs": [{"targets": [f"127.0.0.1:{runner.addresses[0][1]}"]}],
    }
    # Rates are averaged over minutes, so the few seconds of this test get a short window.
    rules = {"groups": [{"name": "all", "rules": []}]}
    for group in monitoring.rules["groups"]:
        for rule in group["rules"]:
            brief = {"expr": re.sub(r"\[\d+m\]", "[10s]", rule["expr"]), "for": "0s"}
            rules["groups"][0]["rules"].append(rule | brief)
    try:
        async with prometheus.running(tmp_path, [job], rules) as server:
            await server.wait_for("rollcage_restarts_total > 5")

            async def alerts_are_as_expected():
                alerts = (await server.get("alerts"))["alerts"]
                assert "error expanding" not in str(alerts)
                firing = {alert["labels"]["alertname"] for alert in alerts}
                return firing == (set(monitoring.alerts) if is_sick else set())

            await until(alerts_are_as_expected, "every alert, or none")
            for query in monitoring.panel_queries().values() if is_sick else ():
                assert await server.query(query), query
    finally:
        await runner.cleanup()
