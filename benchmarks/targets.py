"""Each figure beside its baseline and its target: as rows, as text and as a chart."""

import statistics
from dataclasses import dataclass
from html import escape
from typing import Literal

from rollcage.api.base import Json


@dataclass(frozen=True)
class Target:
    work: str
    ours: str
    baseline: str | None
    unit: str
    # faster: baseline / ours, at least. more and within: ours / baseline, at least and at most.
    # reaches: the same as more, of an ideal. under and all: ours itself, at most and at least.
    kind: Literal["faster", "more", "within", "reaches", "under", "all"]
    bound: float


TARGETS = (
    Target("Cold start to first command", "cold_s", "job_s", "s", "within", 1.15),
    Target("Release of a held step", "release_s", "job_s", "s", "faster", 30),
    Target("A command, against a bare server", "exec_ms", "bare_ms", "ms", "within", 1.3),
    Target("A command, against pod exec", "exec_ms", "pod_exec_ms", "ms", "faster", 5),
    Target("Busy while a step is held", "idle_cores", "idle_job_cores", "cores", "within", 1.5),
    Target("Waiting in a prefetched step", "waiting_percent", None, "%", "under", 5),
    Target("From the policy's end to the reward", "reward_s", "first_reward_s", "s", "under", 1),
    Target("Paid seconds that are useful", "useful_percent", None, "%", "all", 80),
    Target("A group with a slow setup", "setup_cpu_s", "own_setups_cpu_s", "CPU-s", "faster", 4),
    Target("Release 128 held sandboxes, runc", "release_runc_s", "plain_job_s", "s", "faster", 30),
    Target("Patch their last deadline", "deadlines_runc_s", None, "s", "under", 5),
    Target("Claim 128 warm pods", "claims_s", "raw_claims_s", "s", "within", 1.5),
    Target("Start 128 cold, runc", "cold_runc_s", "job_runc_s", "s", "within", 1.2),
    Target("One command, runc", "exec_runc_ms", "pod_exec_runc_ms", "ms", "faster", 20),
    Target("Commands in 128 sandboxes", "exec_per_s", "pod_exec_per_s", "a second", "more", 15),
    Target(
        "Speed-up by extra rollouts, independent lengths",
        *("independent_speed_up", "independent_ideal", "times", "reaches", 0.9),
    ),
    Target(
        "Speed-up by extra rollouts, lengths by task",
        *("by_task_speed_up", "by_task_ideal", "times", "reaches", 0.9),
    ),
    Target("Work lost by resuming", "resume_lost_s", "restart_lost_s", "s", "within", 0.25),
    Target("Resumed step: same files and rewards", "resume_same", None, "episodes", "all", 40),
    Target("512 at once: finished", "finished_of_512", None, "episodes", "all", 512),
    Target(
        "CPU an episode, 10,000 simulated", "cpu_of_10000_ms", "cpu_of_1000_ms", "ms", "within", 1.3
    ),
    Target(
        "Memory, 10,000 simulated", "peak_of_10000_mib", "peak_of_1000_mib", "MiB", "under", 500
    ),
    Target(
        "Restart, 10,000 simulated", "restart_of_10000_s", "restart_of_1000_s", "s", "under", 30
    ),
    Target(
        "CPU an episode, 100,000 simulated",
        *("window_cpu_of_100000_ms", "window_cpu_of_1000_ms", "ms", "within", 1.2),
    ),
    Target("Memory, 100,000 simulated", "window_peak_of_100000_mib", None, "MiB", "under", 1024),
    Target(
        "Memory while 520 submissions of 1 MiB wait",
        *(
            "peak_with_large_submissions_mib",
            "peak_with_small_submissions_mib",
            "MiB",
            "under",
            1024,
        ),
    ),
    Target("API writes an episode", "writes_runc", None, "writes", "under", 10),
    Target("API writes while idle", "idle_writes", None, "writes", "under", 0),
    Target("Idle agent", "idle_agent_mib", None, "MiB", "under", 10),
)
_WORDS = {"faster": "x faster", "more": "x more", "within": "x at most", "reaches": " of it"}


def rows(samples: dict[str, list[float]]) -> list[Json]:
    medians = {name: statistics.median(values) for name, values in samples.items()}
    found = []
    for target in (target for target in TARGETS if target.ours in medians):
        ours, baseline = medians[target.ours], medians.get(target.baseline or "")
        if target.kind not in _WORDS:
            value, wanted = ours, f"{'at most ' * (target.kind == 'under')}{target.bound:g}"
        elif baseline is None:
            continue
        else:
            value = baseline / ours if target.kind == "faster" else ours / baseline
            wanted = f"{target.bound:g}{_WORDS[target.kind]}"
        is_ceiling = target.kind in ("within", "under")
        found.append(
            {
                "work": target.work,
                "rollcage": ours,
                "baseline": baseline,
                "unit": target.unit,
                "ratio": value if target.kind in _WORDS else None,
                "target": wanted,
                "met": value <= target.bound if is_ceiling else value >= target.bound,
                "runs": len(samples[target.ours]),
            }
        )
    return found


def _figure(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(found: list[Json]) -> str:
    lines = ["| work | Rollcage | baseline | ratio | target | met | runs |", "| --- " * 7 + "|"]
    for row in found:
        cells = (
            row["work"],
            f"{_figure(row['rollcage'])} {row['unit']}",
            *(_figure(row[name]) for name in ("baseline", "ratio")),
            row["target"],
            "yes" if row["met"] else "**no**",
            str(row["runs"]),
        )
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def chart(found: list[Json]) -> str:
    """A pair of bars for each row that has a baseline, each pair on a scale of its own."""
    compared = [row for row in found if row["baseline"]]
    parts = []
    for number, row in enumerate(compared):
        top, scale = 12 + 44 * number, 330 / max(row["rollcage"], row["baseline"])
        parts.append(f'<text x="8" y="{top + 20}">{escape(row["work"])}</text>')
        for y, name, colour in ((top, "rollcage", "#1f6feb"), (top + 17, "baseline", "#9aa4af")):
            width, label = max(row[name] * scale, 1), f"{_figure(row[name])} {row['unit']}, {name}"
            parts.append(f'<rect x="250" y="{y}" width="{width:.0f}" height="15" fill="{colour}"/>')
            parts.append(f'<text x="{256 + width:.0f}" y="{y + 12}">{escape(label)}</text>')
    size = f'width="770" height="{16 + 44 * len(compared)}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    )
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
