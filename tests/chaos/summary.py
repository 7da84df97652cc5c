"""What a run prints at its end."""

import subprocess

from tests.support import faults

REJECTION = "admission rejection"


def print_totals(record, batches, rows):
    for kind in (*faults.POD_FAULTS, REJECTION, *faults.NODE_FAULTS):
        print(f"{record.count(kind):7}  pods lost to {kind}")
    for event, count in record.events.items():
        print(f"{count:7}  x {event}")
    attempts = [attempt for row in rows for attempt in row["attempts"]]
    claims = sum("pool" in attempt for attempt in attempts)
    print(f"{claims:7}  attempts in spares, and {len(record.replaced)} held pods replaced")
    resumed = sum("resumedFrom" in attempt for attempt in attempts)
    cut = sum(row["reason"] == "Straggler" for row in rows)
    print(f"{resumed:7}  attempts resumed, and {cut} spare rollouts cut")
    counted = len(record.disruptions) - len(record.replaced)
    for total in ("preemptions", "restarts"):
        told = sum(batch["status"][total] for batch in batches)
        print(f"{told:7}  {total} in the statuses, {counted} in the record")
    print(f"         seconds until the standby led: {record.takeover_seconds}")


def print_problems(problems):
    for problem, cases in problems.items():
        print(f"{len(cases):7}  {problem}", *cases[:3], sep="\n")
    print("FAILED" if any(problems.values()) else "PASSED")


def print_cluster():
    """The cluster may be gone by the time that anyone reads of a failure."""
    for shown in ("nodes", "pods", "rolloutbatches"):
        subprocess.run(["kubectl", "get", shown, "--all-namespaces", "-o", "wide"], check=False)
