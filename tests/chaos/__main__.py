import argparse
import asyncio
import os
import sys

from rollcage.local import layout, processes
from tests.chaos.run import FULL, SHORT, Run
from tests.chaos.summary import print_cluster

parser = argparse.ArgumentParser(prog="make chaos ARGS=")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--short", action="store_true", help="the form that CI runs")
options = parser.parse_args()

# Sandboxes call the harness, so it runs in the cluster's network.
if os.environ.get("KUBECONFIG") != str(layout.INNER_KUBECONFIG):
    os.environ["KUBECONFIG"] = str(layout.INNER_KUBECONFIG)
    os.execvp(
        "nsenter", [*processes.in_network(), sys.executable, "-m", __package__, *sys.argv[1:]]
    )
passed = False
try:
    passed = asyncio.run(Run(SHORT if options.short else FULL, options.seed).play())
finally:
    if not passed:
        print_cluster()
sys.exit(0 if passed else 1)
