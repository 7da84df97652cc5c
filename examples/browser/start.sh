#!/bin/sh
# The sandbox's setup: starts the site and the browser, and ends once both listen.
python3 /tmp/task/shop.py &
site=$!

# The pod is the sandbox: Chromium's own needs privileges that a pod lacks.
# No name resolves, so it asks none of its maker's services for anything.
# On a busy node its processes can take longer than the usual 15 s to find each other.
chromium-headless-shell --no-sandbox --disable-gpu --disable-dev-shm-usage \
    --disable-background-networking --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1' \
    --ipc-connection-timeout=300 --user-data-dir=/tmp/profile --remote-debugging-port=9222 &
browser=$!

for port in 8000 9222; do
    until python3 -c "import socket; socket.create_connection(('127.0.0.1', $port))" 2>/dev/null; do
        kill -0 $site && kill -0 $browser || exit 1
        sleep 1
    done
done
