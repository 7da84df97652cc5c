"""For tests that reach the local cluster through E2B's API."""

import json
import shlex
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


async def variables(lab, *arguments):
    """Those of a new key of the lab's namespace."""
    printed = (await lab.rollcage("e2b", "env", *arguments)).stdout
    return dict(shlex.split(line)[1].split("=", 1) for line in printed.splitlines())


def options(variables):
    """The same, as the keywords of the client's calls."""
    return {name.removeprefix("E2B_").lower(): value for name, value in variables.items()}


def scripted_model(reply_to):
    """Serves OpenAI's chat API on loopback. `reply_to` gives the message that follows some."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            message = {"role": "assistant", "content": "", **reply_to(asked["messages"])}
            choice = {
                "index": 0,
                "finish_reason": "tool_calls" if "tool_calls" in message else "stop",
            }
            usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
            answer = {"id": "1", "created": 0, "model": asked["model"], "usage": usage}
            if asked.get("stream"):
                chunk = {
                    "object": "chat.completion.chunk",
                    "choices": [choice | {"delta": message}],
                }
                kind, text = (
                    "text/event-stream",
                    f"data: {json.dumps(answer | chunk)}\n\ndata: [DONE]\n\n",
                )
            else:
                whole = {"object": "chat.completion", "choices": [choice | {"message": message}]}
                kind, text = "application/json", json.dumps(answer | whole)
            self.send_response(200)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(text)))
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/v1"
