"""evaluate.py ARGUMENT...: runs vf-eval with a scripted model, where sandboxes can reach it."""

import json
import subprocess
import sys

from tests.support.e2b import scripted_model


def reply_to(messages):
    if messages[-1]["role"] == "tool":
        return {"content": "Done."}
    call = {"name": "bash", "arguments": json.dumps({"command": messages[-1]["content"]})}
    return {"tool_calls": [{"index": 0, "id": "1", "type": "function", "function": call}]}


if __name__ == "__main__":
    model = ("--model", "scripted", "--client.base-url", scripted_model(reply_to))
    sys.exit(subprocess.call(["vf-eval", *sys.argv[1:], *model]))
