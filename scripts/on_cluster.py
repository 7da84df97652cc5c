"""on_cluster.py local|kind COMMAND...: runs a command with KUBECONFIG naming that cluster.

A local cluster that this started is ended afterwards. One that was already running is left.
"""

import os
import subprocess
import sys
from pathlib import Path

from rollcage.demos.reward_model import MODEL
from rollcage.local import cgroups, cluster, kind, layout, processes, shell

provider, *command = sys.argv[1:]
is_ours = provider == "local" and processes.find_cluster() is None
try:
    kubeconfig = cluster.up(print) if provider == "local" else kind.up(print, models=[MODEL])
    env = os.environ | {"KUBECONFIG": str(kubeconfig), "PATH": shell.environment()["PATH"]}
    sys.stdout.flush()
    sys.exit(subprocess.run(command, env=env, check=False).returncode)
finally:
    if is_ours:
        cluster.down()
        mounts = Path("/proc/self/mounts").read_text()
        left = [*cgroups.ROOT.glob(f"**/{cgroups.PREFIX}*"), processes.find_cluster()]
        assert left == [None] and str(layout.CACHE) + "/" not in mounts, "`down` left something"
