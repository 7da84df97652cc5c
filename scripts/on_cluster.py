"""on_cluster.py local|kind COMMAND...: runs a command with KUBECONFIG naming that cluster.

A local cluster that this started is ended afterwards. One that was already running is left.
"""

import os
import subprocess
import sys

from rollcage.demos.reward_model import MODEL
from rollcage.local import cluster, kind, processes, shell

provider, *command = sys.argv[1:]
is_ours = provider == "local" and processes.find_cluster() is None
try:
    kubeconfig = {"local": cluster.up, "kind": kind.up}[provider](print, models=[MODEL])
    env = os.environ | {"KUBECONFIG": str(kubeconfig), "PATH": shell.environment()["PATH"]}
    sys.stdout.flush()
    sys.exit(subprocess.run(command, env=env, check=False).returncode)
finally:
    if is_ours:
        cluster.down()
