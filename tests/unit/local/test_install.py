"""The install with no Helm, a release's files, monitoring's objects, and stored resources."""

import re

import pytest
import yaml

import rollcage
from rollcage.api.resources.crd import RESOURCES
from rollcage.errors import RollcageError
from rollcage.local import layout
from rollcage.local.provision import bundle
from rollcage.local.shell import run
from tests.support import stored
from tests.support.prometheus import Monitoring

ROOT = layout.checkout()


@pytest.mark.parametrize("name", stored.OBJECTS)
def test_the_models_read_all_that_earlier_releases_stored(name):
    old = stored.OBJECTS[name]
    read = RESOURCES[old["kind"]].model_validate(old).to_json()
    assert stored.contains(read, old)


def images_in(text):
    return set(re.findall(r"[-\w./@]+/(?:operator|agent|verifier):[\w.]+", text))


def test_a_release_names_the_images_of_its_registry_and_the_repository_names_none(tmp_path):
    def images_of(registry):
        return {f"{registry}/{n}:{rollcage.__version__}" for n in ("operator", "agent", "verifier")}

    text = (ROOT / "manifests/install/rollcage.yaml").read_text()
    assert images_in(text) == images_of("@REGISTRY@")
    assert "helm" not in text.lower()
    run(ROOT / "scripts/package.sh", "example.com/team", tmp_path)
    assert images_in((tmp_path / "rollcage.yaml").read_text()) == images_of("example.com/team")
    packaged = run("helm", "template", next(tmp_path.glob("*.tgz")))
    assert images_in(packaged) == images_of("example.com/team")
    assert (tmp_path / "crds.yaml").read_text().count("\nkind: Custom") == len(RESOURCES)
    with pytest.raises(RollcageError, match="usage"):
        run(ROOT / "scripts/package.sh", "Not a#registry", tmp_path)


def test_crds_links_to_each_definition_and_the_chart_has_no_link():
    chart = ROOT / "charts/rollcage"
    links = {link.name: link.resolve() for link in (ROOT / "crds").iterdir()}
    names = (f"{model.plural}.yaml" for model in RESOURCES.values())
    assert links == {name: chart / "definitions" / name for name in names}
    assert not any(path.is_symlink() for path in chart.rglob("*"))


def test_an_uninstall_with_no_helm_keeps_the_results():
    objects = yaml.safe_load_all((ROOT / "manifests/install/rollcage.yaml").read_text())
    kept = [o["kind"] for o in objects if "rollcage.dev/keep" in o["metadata"]["labels"]]
    assert kept == ["Namespace", "PersistentVolumeClaim"]


def test_each_service_monitor_finds_its_service_and_has_the_users_labels():
    chart = Monitoring("--set=gpuMonitor.enabled=true,monitoring.labels.release=p,namespaces={a}")
    monitors = {found["metadata"]["name"]: found["spec"] for found in chart.monitors}
    assert monitors.pop("rollcage-verifier")["namespaceSelector"] == {"matchNames": ["a"]}
    assert len(monitors) == 2
    for spec in monitors.values():
        wanted, services = spec["selector"]["matchLabels"].items(), chart.of_kind("Service")
        (found,) = (s for s in services if wanted <= s["metadata"]["labels"].items())
        assert found["spec"]["ports"][0]["name"] == spec["endpoints"][0]["port"]
    for found in [*chart.monitors, *chart.of_kind("PrometheusRule"), *chart.of_kind("ConfigMap")]:
        assert found["metadata"]["labels"]["release"] == "p"
    manual = (ROOT / "docs/admin/operations.md").read_text()
    assert set(re.findall(r"`(Rollcage[A-Z]\w+)`", manual)) == set(chart.alerts)


def test_an_installed_wheel_becomes_a_source_tree(tmp_path):
    package = tmp_path / "site/rollcage"
    for name in ("cli/main.py", "cli/__pycache__/main.pyc", "_bundle/Dockerfile"):
        (package / name).parent.mkdir(parents=True, exist_ok=True)
        (package / name).write_text(name)
    tree = bundle.unpack(package, tmp_path / "cache")
    files = {str(file.relative_to(tree)) for file in tree.rglob("*") if file.is_file()}
    assert files == {"Dockerfile", "operator/rollcage/cli/main.py"}
    (package / "cli/main.py").write_text("upgraded")
    bundle.unpack.cache_clear()
    upgraded = bundle.unpack(package, tmp_path / "cache")
    assert (upgraded / "operator/rollcage/cli/main.py").read_text() == "upgraded"
