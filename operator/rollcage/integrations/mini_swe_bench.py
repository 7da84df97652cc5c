"""`mini-extra swebench` in Rollcage: python -m rollcage.integrations.mini_swe_bench [OPTIONS]

Mini's runner gives an instance's image only to its own environments, and records an empty patch
for an instance whose sandbox was lost. This wraps the two functions concerned.
"""

from pathlib import Path
from typing import Any

from minisweagent.run.benchmarks import swebench

from rollcage.integrations.mini_swe_agent import RollcageEnvironment

Json = dict[str, Any]

_make_environment, _process_instance = swebench.get_sb_environment, swebench.process_instance
_running: dict[str, RollcageEnvironment] = {}


def make_environment(config: Json, instance: Json) -> RollcageEnvironment:
    ours = {
        "environment_class": f"{RollcageEnvironment.__module__}.{RollcageEnvironment.__name__}",
        "image": swebench.get_swebench_docker_image_name(instance),
        "task_id": instance["instance_id"],
    }
    config = config | {"environment": config.get("environment", {}) | ours}
    _running[instance["instance_id"]] = _make_environment(config, instance)
    return _running[instance["instance_id"]]


def process_instance(instance: Json, output: Path, *others: Any) -> None:
    """What the cluster failed is left out of the predictions, so the next run takes it up."""
    try:
        _process_instance(instance, output, *others)
    finally:
        environment = _running.pop(instance["instance_id"], None)
        if environment is None or environment.loss:
            swebench.remove_from_preds_file(output / "preds.json", instance["instance_id"])
        if environment:
            environment.cleanup()


if __name__ == "__main__":
    swebench.get_sb_environment, swebench.process_instance = make_environment, process_instance
    swebench.app()
