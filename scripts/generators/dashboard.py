"""The Grafana dashboard."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from rollcage.api.base import Json

from . import Files, notice

_SOURCE = {"type": "prometheus", "uid": "${datasource}"}
_COLUMNS = 24
_NAMESPACES = 'namespace=~"$namespace"'
_LOST = 'outcome=~"Disrupted|StartFailed|ScoringFailed"'


class Panel(NamedTuple):
    title: str
    unit: str
    # Legend: query.
    queries: dict[str, str]
    type: str = "timeseries"


def _series(metric: str, *matchers: str) -> str:
    return f"rollcage_{metric}{{{', '.join([_NAMESPACES, *matchers])}}}"


def _rate(metric: str, *matchers: str, by: str = "") -> str:
    return f"sum by ({by}) (rate({_series(metric, *matchers)}[$__rate_interval]))"


def _total(metric: str, *matchers: str, by: str = "") -> str:
    return f"sum by ({by}) (increase({_series(metric, *matchers)}[$__range]))"


def _share(metric: str, matcher: str) -> str:
    return f"({_total(metric, matcher)} or vector(0)) / {_total(metric)}"


def _percentiles(histogram: str) -> dict[str, str]:
    buckets = _rate(f"{histogram}_bucket", by="le")
    return {f"p{n}": f"histogram_quantile({n / 100}, {buckets})" for n in (50, 90, 99)}


def _stat(title: str, unit: str, query: str, legend: str = "") -> Panel:
    return Panel(title, unit, {legend: query}, "stat")


def _split(title: str, unit: str, metric: str, label: str, factor: int = 1) -> Panel:
    scale = f" * {factor}" * (factor != 1)
    return Panel(title, unit, {"{{" + label + "}}": _rate(metric, by=label) + scale})


def _gpus(title: str, unit: str, metric: str) -> Panel:
    """A verifier and the GPU monitor can both report one GPU."""
    return Panel(title, unit, {"{{node}} {{uuid}}": f"max by (node, uuid) (rollcage_gpu_{metric})"})


_POOL = "namespace, pool"
_POOL_LEGEND = "{{namespace}}/{{pool}}"
_ROWS = {
    "In this time range": [
        _stat("Verdicts", "short", f"round({_total('episodes_total')})"),
        _stat("Lost to the cluster", "percentunit", _share("episodes_total", _LOST)),
        _stat("Over budget", "percentunit", _share("episodes_total", 'outcome="BudgetExceeded"')),
        _stat("Useful pod time", "percentunit", _share("pod_seconds_total", 'part="useful"')),
        _stat("GPU hours", "short", f"{_total('gpu_seconds_total')} / 3600"),
        _stat("Cost", "short", _total("cost_total", by="currency"), "{{currency}}"),
    ],
    "Episodes": [
        Panel("Active", "short", {"{{phase}}": f"sum by (phase) ({_series('active_episodes')})"}),
        _split("Verdicts a minute", "short", "episodes_total", "outcome", 60),
        Panel(
            "Not completed, a minute",
            "short",
            {"{{reason}}": _rate("episodes_total", 'reason!=""', by="reason") + " * 60"},
        ),
        _split("Preemptions a minute", "short", "preemptions_total", "reason", 60),
        Panel("Time to start", "s", _percentiles("episode_start_seconds")),
        Panel("Time to a verdict", "s", _percentiles("episode_duration_seconds")),
    ],
    "Spending, counted as each episode ends": [
        _split("GPUs", "short", "gpu_seconds_total", "part"),
        _split("Requested cores", "short", "cpu_seconds_total", "part"),
        Panel(
            "Cost an hour",
            "short",
            {"{{part}} ({{currency}})": _rate("cost_total", by="part, currency") + " * 3600"},
        ),
    ],
    "Verifier pools": [
        Panel(
            "Queued requests",
            "short",
            {_POOL_LEGEND: f"sum by ({_POOL}) ({_series('verifier_queue_depth')})"},
        ),
        Panel(
            "Answers",
            "reqps",
            {_POOL_LEGEND + " {{code}}": _rate("verifier_requests_total", by=f"{_POOL}, code")},
        ),
        _split("Tokens a second", "short", "verifier_tokens_total", "kind"),
    ],
    "GPUs, in every namespace": [
        _gpus("Utilisation", "percent", "utilization_percent"),
        _gpus("Memory in use", "bytes", "memory_used_bytes"),
        _gpus("Power", "watt", "power_watts"),
    ],
    "The operator": [
        Panel("Leader", "short", {"{{pod}}": "max by (pod) (rollcage_leader)"}),
        Panel(
            "Waiting",
            "short",
            {
                "{{queue}}": "sum by (queue) (rollcage_queue_depth)",
                "unstored results": "sum(rollcage_unstored_results)",
            },
        ),
        Panel(
            "Failed reconciles",
            "ops",
            {
                "{{queue}}": "sum by (queue) "
                "(rate(rollcage_reconcile_errors_total[$__rate_interval]))"
            },
        ),
    ],
}


def generated() -> Files:
    namespace = {
        "name": "namespace",
        "type": "query",
        "datasource": _SOURCE,
        "query": 'label_values({__name__=~"rollcage_(episodes_total|active_episodes)"}, namespace)',
        "refresh": 2,
        "multi": True,
        "includeAll": True,
        "allValue": ".*",
        "current": {"text": "All", "value": "$__all"},
    }
    source = {"name": "datasource", "type": "datasource", "query": "prometheus"}
    dashboard = {
        "uid": "rollcage",
        "title": "Rollcage",
        "description": notice("scripts/generators/dashboard.py"),
        "schemaVersion": 39,
        "time": {"from": "now-6h", "to": "now"},
        "refresh": "1m",
        "graphTooltip": 1,
        "templating": {"list": [source, namespace]},
        "panels": [{"id": number, **panel} for number, panel in enumerate(_laid_out(), 1)],
    }
    yield "charts/rollcage/monitoring/dashboard.json", json.dumps(dashboard, indent=1) + "\n"


def _laid_out() -> Iterator[Json]:
    top = 0
    for title, panels in _ROWS.items():
        yield {"type": "row", "title": title, "gridPos": {"x": 0, "y": top, "w": _COLUMNS, "h": 1}}
        size = 4 if panels[0].type == "stat" else 8
        for index, panel in enumerate(panels):
            line, left = divmod(index * size, _COLUMNS)
            place = {"x": left, "y": top + 1 + line * size, "w": size, "h": size}
            yield _drawn(panel) | {"gridPos": place}
        top = place["y"] + size


def _drawn(panel: Panel) -> Json:
    is_stat = panel.type == "stat"
    targets = [
        {"refId": name, "expr": query.replace("sum by () (", "sum("), "legendFormat": legend}
        | {"instant": is_stat}
        for name, (legend, query) in zip("ABC", panel.queries.items(), strict=False)
    ]
    return {
        "type": panel.type,
        "title": panel.title,
        "datasource": _SOURCE,
        "fieldConfig": {"defaults": {"unit": panel.unit, "min": 0}, "overrides": []},
        "options": {"colorMode": "none", "textMode": "auto"} if is_stat else {},
        "targets": targets,
    }
