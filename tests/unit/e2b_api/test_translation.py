"""E2B's network rules, templates and keys, as Rollcage's. The routes are tested on the cluster."""

import base64
import json

import pytest

from rollcage.api.resources.episode import EpisodeSpec
from rollcage.e2b_api import creation, keys
from rollcage.e2b_api.dockerfile import Dockerfile, Step
from rollcage.e2b_api.network import Rules
from rollcage.e2b_api.refusals import Refusal
from rollcage.e2b_api.templates import Tagged, Template
from rollcage.errors import InvalidSpec
from tests.unit.builders import render, settings

INTERNET, ALL = {"internet": True}, "0.0.0.0/0"
MODEL = {"service": {"name": "model"}}


def egress(rules, usual=(INTERNET,)):
    chart = settings(e2b={"sandbox": {"network": {"egress": list(usual)}}})
    return [each.to_json() for each in Rules.model_validate(rules).egress(chart)]


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ({}, [INTERNET]),
        ({"allow_internet_access": False}, []),
        ({"denyOut": [ALL]}, []),
        (
            {"denyOut": [ALL], "allowOut": ["*.Example.com", "192.0.2.7"]},
            [{"host": "*.example.com"}, {"cidr": "192.0.2.7/32"}],
        ),
        (
            {"allow_internet_access": False, "allowOut": ["192.0.2.7/24"]},
            [{"cidr": "192.0.2.0/24"}],
        ),
        ({"denyOut": [ALL], "allowOut": [ALL]}, [INTERNET]),
        ({"allowOut": ["::/0"]}, [INTERNET]),
        ({"denyOut": ["169.254.169.254", "10.0.0.0/8"]}, [INTERNET]),
    ],
)
def test_rules_become_destinations(rules, expected):
    assert egress(rules) == expected


def test_the_chart_says_what_an_open_network_is():
    assert egress({"allow_internet_access": True}, usual=[]) == []
    assert egress({}, usual=[MODEL]) == [MODEL]
    assert egress({"denyOut": [ALL]}, usual=[MODEL]) == []


@pytest.mark.parametrize(
    ("denied", "usual"),
    [
        ("192.0.2.7", INTERNET),
        ("10.0.0.0/7", INTERNET),
        ("10.1.2.3", {"cidr": "10.1.0.0/16"}),
        ("10.1.2.3", MODEL),
        ("example.com", INTERNET),
        ("::/0", INTERNET),
    ],
)
def test_a_denial_that_would_not_hold_is_refused(denied, usual):
    with pytest.raises(Refusal, match="deny"):
        egress({"denyOut": [denied]}, [usual])


def test_a_url_is_no_destination():
    with pytest.raises(InvalidSpec, match=r"allowOut.*not a host's name"):
        egress({"allowOut": ["https://example.com"]})


def test_the_charts_resources_override_a_templates():
    asked = creation.NewSandbox.model_validate({"templateID": "mine", "envVars": {"A": "secret"}})
    template = Template(image="i", cpu_count=8, memory_mb=512)
    chart = settings(e2b={"sandbox": {"resources": {"cpu": "1"}, "capacity": "Spot"}})
    found = creation.episode_spec(asked, template, "run", chart)
    spec = EpisodeSpec.model_validate(found)
    assert (spec.resources.cpu, spec.resources.memory, spec.capacity) == ("1", "512Mi", "Spot")
    assert (spec.image, spec.run, spec.max_restarts) == ("i", "run", 0)
    assert "secret" not in json.dumps(found)


def dockerfile(*steps):
    text = Dockerfile("base", "user", None)
    for number, (kind, *args) in enumerate(steps, 1):
        text.add(number, Step(type=kind, args=args))
    return text


@pytest.mark.parametrize(
    ("step", "line"),
    [
        (("COPY", "a/b/*.py", "src"), 'COPY --chown=user ["1/a/b", "/home/user/src"]'),
        (("COPY", ".", "/a b/", "root", "0755"), 'COPY --chown=root --chmod=0755 ["1/.", "/a b/"]'),
        (("COPY", "$A", "/a"), r'COPY --chown=user ["1/\\$A", "/a"]'),
        (("RUN", "a\nFROM b"), r'RUN ["/bin/bash", "-l", "-c", "cd ~ || exit\na\nFROM b"]'),
        (("ENV", "A", 'x "$PATH" \\'), r'ENV A="x \"$PATH\" \\"'),
    ],
)
def test_a_step_is_one_line(step, line):
    assert dockerfile(step).text.splitlines()[-1] == line


@pytest.mark.parametrize(
    "step",
    [
        ("USER", "a; b"),
        ("RUN", "true", "a\nb"),
        ("COPY", "a", "b", "", "u+x"),
        ("ENV", "A"),
        ("ENV", "A", "b\nFROM c"),
    ],
)
def test_a_step_that_would_become_other_steps_is_refused(step):
    with pytest.raises(Refusal):
        dockerfile(step)


def test_a_template_keeps_its_last_user_and_folder():
    text = dockerfile(("WORKDIR", "a"), ("USER", "1000:1000"), ("WORKDIR", "../b/c"))
    assert (text.user, text.workdir) == ("1000:1000", "/b/c")


def test_a_key_spells_its_namespace():
    assert keys.namespace_of(keys.new_key("team-a")) == "team-a"
    assert {keys.namespace_of(each) for each in ("", "e2b_", "e2b_" + "0" * 40, "é")} == {""}


def test_version_1_of_a_key_and_of_a_template_opens():
    at = "2030-01-01T00:00:00Z"
    stored = {"version": 1, "sha256": "ab", "run": "e2b", "createdAt": at}
    data = {"good": base64.b64encode(json.dumps(stored).encode()).decode(), "edited": "eA=="}
    assert {name: key.run for name, key in keys.stored_in({"data": data}).items()} == {
        "good": "e2b"
    }
    template = {"image": "i", "user": "root", "workdir": "/app", "cpuCount": 2, "memoryMb": 512}
    tag = {"version": 1, "tag": "default", "buildId": "1", "createdAt": at, "template": template}
    assert Tagged.model_validate(tag).template.to_json() == template


def test_the_gateway_has_no_such_port_and_no_such_rights_until_it_is_configured():
    def named(*options):
        return {each["kind"] for each in render(*options) if "e2b" in each["metadata"]["name"]}

    assert named() == set() and not settings().e2b.url
    assert named("--set=e2b.url=https://e2b.test") == {
        "Service",
        "ClusterRole",
        "ClusterRoleBinding",
    }
    limited = named("--set=e2b.url=https://e2b.test,namespaces={a}")
    assert limited == {"Service", "Role", "RoleBinding"}
