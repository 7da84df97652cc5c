"""What a real sandbox and the operator are kept from, and what the doctor says of that."""

import json

import pytest

from rollcage.api import names
from rollcage.kube import kinds
from rollcage.local import layout
from tests.support import servers
from tests.support.lab import POD_SECURITY, PYTHON, manifest

LABELLED = {names.SANDBOX_SECRET_LABEL: "true"}
MODEL_SERVER = """
import http.server, json

class Handler(http.server.BaseHTTPRequestHandler):
    def answer(self, body):
        known = self.headers["Authorization"] == "Bearer sesame"
        self.send_response(200 if known else 401)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_GET(self):
        self.answer({"data": [{"id": "policy"}]})

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        text = "Paris" if "France" in asked["messages"][0]["content"] else "No idea"
        self.answer({"choices": [{"message": {"role": "assistant", "content": text}}]})

http.server.HTTPServer(("", 9000), Handler).serve_forever()
"""


async def test_a_sandbox_is_contained_by_default_and_gets_a_labelled_secret(lab):
    await lab.create(manifest(kinds.SECRET, "shared", stringData={"key": "yes"}), LABELLED)
    episode = await lab.episode(
        "grep -E 'Seccomp:|NoNewPrivs' /proc/self/status; ls /var/run/secrets; "
        "mknod /tmp/disk b 8 0; echo $A $(cat f) | tr a-z A-Z",
        filesFrom=[{"path": "f", "secret": "shared", "key": "key"}],
        secretEnv={"A": {"name": "shared", "key": "key"}},
    )
    seen = (await lab.verdict(episode))["attempts"][0]["output"]
    for sign in ("NoNewPrivs:\t1", "Seccomp:\t2", "No such file", "Operation not permitted"):
        assert sign in seen
    assert seen.endswith("\nYES YES\n")  # or else it would be redacted


async def test_the_operator_has_no_more_rights_than_it_needs(lab):
    for request in (
        "list secrets",
        "create pods --subresource=exec",
        "patch nodes",
        "create roles",
    ):
        operator = "--as=system:serviceaccount:rollcage-system:rollcage"
        answer = await lab.kubectl("auth", "can-i", *request.split(), operator, check=False)
        assert answer.stdout == "no\n", request


async def test_the_model_endpoint_example(lab):
    await servers.serve(lab, PYTHON, ["python", "-c", MODEL_SERVER], "model", port=8000)
    await lab.create(manifest(kinds.SECRET, "model-key", stringData={"key": "sesame"}), LABELLED)

    ran = await lab.rollcage("run", layout.checkout() / "manifests/model-endpoint.yaml")
    assert "Mean reward: 1," in ran.stdout
    egress, _ = await lab.list(kinds.NETWORK_POLICY)
    to_model, to_dns = egress["spec"]["egress"]
    assert to_model["to"][0]["podSelector"] == {"matchLabels": {"app": "model"}}
    assert to_model["ports"] == [{"protocol": "TCP", "port": servers.PORT}]
    assert {port["port"] for port in to_dns["ports"]} == {53}


async def examine(lab):
    done = await lab.rollcage("doctor", "-o", "jsonl", check=False)
    findings = {f["check"]: f for f in map(json.loads, done.stdout.splitlines())}
    return done.returncode, findings


@pytest.mark.local
async def test_the_doctor_tries_the_network_and_warns_only_of_runc(lab):
    status, findings = await examine(lab)
    doubts = [finding for finding in findings.values() if finding["level"] != "ok"]
    assert (status, [finding["check"] for finding in doubts]) == (0, ["RuntimeClass runc"]), doubts
    assert "no kernel of their own" in doubts[0]["detail"]
    assert findings["NetworkPolicy"]["detail"].startswith("enforced")
    assert "4.4.0" in findings["RuntimeClass gvisor"]["detail"]
    assert findings["GPUs"]["detail"].startswith("2 advertised")
    await lab.until_no(kinds.POD, kinds.EPISODE)


async def test_restricted_is_named_and_a_pod_template_meets_it(lab):
    namespace = await lab.kube.get(kinds.NAMESPACE, None, lab.namespace)
    await lab.kube.merge(namespace, {"metadata": {"labels": {POD_SECURITY: "restricted"}}})
    context = {"runAsNonRoot": True, "runAsUser": 1000, "capabilities": {"drop": ["ALL"]}}
    template = {"spec": {"containers": [{"name": "sandbox", "securityContext": context}]}}
    met = await lab.verdict(await lab.episode("true", podTemplate=template))
    refused = await lab.verdict(await lab.episode("true"))
    assert (met["outcome"], refused["reason"]) == ("Completed", "Forbidden"), met
    assert "runAsNonRoot: true" in refused["message"]
