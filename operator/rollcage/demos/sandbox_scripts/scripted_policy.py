"""A stand-in for a model: it does what /work/script.json says for this rollout."""

import json
import os
import time
from pathlib import Path

turn = json.loads(Path("/work/script.json").read_text())[int(os.environ["ROLLCAGE_ROLLOUT"])]
print(f"scripted policy, {os.environ['ROLLCAGE_TASK_ID']}: {turn['act']}", flush=True)

if turn["act"] == "endless loop":
    while True:
        pass
if turn["act"] == "preempted" and os.environ["ROLLCAGE_ATTEMPT"] == "0":
    time.sleep(3600)
Path("/work/solution.py").write_text(turn["solution"])
