#!/bin/bash
# e2e-lanes.sh PYTEST...: most tests wait more than they work, so two run at a time.
set -u
second=$(mktemp -d)
trap 'rm -rf "$second"' EXIT
shared='not soak and not disruptive'
# This leaves the cores free, so it goes first, while `make test` runs its checks.
idle=test_operator.py
status=0

"$@" -m 'disruptive and not soak' -k "$idle" || status=1
"$@" -m "second_lane and $shared" --basetemp "$second/tmp" >"$second/log" 2>&1 &
"$@" -m "not second_lane and $shared" || status=1
wait $! || status=1
cat "$second/log"
"$@" -m 'disruptive and not soak' -k "not ($idle)" || status=1
exit $status
