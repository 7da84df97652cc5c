# A policy that calls an OpenAI-compatible endpoint, and may reach nothing else.
# It needs a Service named `model` in this namespace, such as vLLM's, and that endpoint's key:
#   kubectl create secret generic model-key --from-literal=key=...
#   kubectl label secret model-key rollcage.dev/sandbox-secret=true
# The policy can read the key, so use one that opens this endpoint only.
apiVersion: rollcage.dev/v1alpha1
kind: RolloutBatch
metadata:
  name: ask-the-model
spec:
  tasks:
    - id: capital
      env: {QUESTION: What is the capital of France? Answer in one word.}
      reward:
        command: [grep, -qi, paris, /work/answer]
  template:
    image: localhost/rollcage-python:dev
    env: {OPENAI_BASE_URL: "http://model:8000/v1", MODEL: policy}
    secretEnv:
      OPENAI_API_KEY: {name: model-key, key: key}
    network:
      egress:
        - service: {name: model}
    # If the endpoint is down, this ends the episode as StartFailed rather than with a reward of 0.
    setup: [python, /work/policy.py, check]
    command: [python, /work/policy.py]
    files:
      /work/policy.py: |
        import json, os, sys, urllib.request

        def call(route, body=None):
            request = urllib.request.Request(
                os.environ["OPENAI_BASE_URL"] + route,
                data=body and json.dumps(body).encode(),
                headers={
                    "Authorization": "Bearer " + os.environ["OPENAI_API_KEY"],
                    "Content-Type": "application/json",
                },
            )
            return json.load(urllib.request.urlopen(request, timeout=120))

        if sys.argv[1:] == ["check"]:
            call("/models")
            sys.exit()
        reply = call("/chat/completions", {
            "model": os.environ["MODEL"],
            "seed": int(os.environ["ROLLCAGE_SEED"]),
            "messages": [{"role": "user", "content": os.environ["QUESTION"]}],
        })
        with open("/work/answer", "w") as answer:
            answer.write(reply["choices"][0]["message"]["content"])
