#!/bin/sh
# The sandbox's setup: starts the site and the browser, and ends once both listen.
python3 /tmp/task/shop.py &

# The pod is the sandbox: Chromium's own needs privileges that a pod lacks.
# No name resolves, so it asks none of its maker's services for anything.
# On a busy node its processes can take longer than the usual 15 s to find each other.
chromium-headless-shell --no-sandbox --disable-gpu --disable-dev-shm-usage \
    --disable-background-networking --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1' \
    --ipc-connection-timeout=300 --user-data-dir=/tmp/profile --remote-debugging-port=9222 &

# One process for all the waiting, since gVisor is slow to start them.
exec python3 -c '
import os, socket, sys, time

for port in (8000, 9222):
    while socket.socket().connect_ex(("127.0.0.1", port)):
        if os.waitpid(-1, os.WNOHANG)[0]:
            sys.exit("the site or the browser has ended")
        time.sleep(0.5)
'
