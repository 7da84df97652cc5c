"""Turns the models into CustomResourceDefinitions."""

from typing import Any

from rollcage.api.base import Json, Resource, rule
from rollcage.api.names import GROUP, VERSION
from rollcage.api.resources.batch import RolloutBatch
from rollcage.api.resources.episode import EpisodeSandbox
from rollcage.api.resources.run import RolloutRun
from rollcage.api.resources.verifier_pool import GPUVerifierPool
from rollcage.api.resources.warm_pool import SandboxPool

RESOURCES: dict[str, type[Resource]] = {
    model.__name__: model
    for model in (RolloutBatch, EpisodeSandbox, GPUVerifierPool, SandboxPool, RolloutRun)
}
_DROPPED_KEYWORDS = ("title", "propertyNames", "$defs")


def definition(model: type[Resource]) -> Json:
    columns = [
        {"name": heading.rstrip("+"), "type": kind, "jsonPath": path}
        | ({"priority": 1} if heading.endswith("+") else {})
        for heading, kind, path in [*model.columns, ("Age", "date", ".metadata.creationTimestamp")]
    ]
    scale = {"specReplicasPath": ".spec.replicas", "statusReplicasPath": f".status.{model.scaled}"}
    if model is GPUVerifierPool:
        scale["labelSelectorPath"] = ".status.selector"
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": f"{model.plural}.{GROUP}",
            # Uninstalling must not delete users' results.
            "annotations": {"helm.sh/resource-policy": "keep"},
        },
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {
                "kind": model.__name__,
                "plural": model.plural,
                "singular": model.__name__.lower(),
                "shortNames": [model.short_name, _plural_of(model.short_name)],
                "categories": ["rollcage"],
            },
            "versions": [
                {
                    "name": VERSION,
                    "served": True,
                    "storage": True,
                    "subresources": {"status": {}} | ({"scale": scale} if model.scaled else {}),
                    "additionalPrinterColumns": columns,
                    "schema": {"openAPIV3Schema": schema(model)},
                }
            ],
        },
    }


def schema(model: type[Resource]) -> Json:
    pattern, why = model.name_limit
    source = model.model_json_schema()
    fields = {
        name: _structural(source["properties"][name], source["$defs"])
        for name in ("spec", "status")
    }
    # One writer sets each of these whole, so the API server need not track them field by field.
    for name in ("status", "spec") if model is EpisodeSandbox else ("status",):
        fields[name]["x-kubernetes-map-type"] = "atomic"
    return {
        "type": "object",
        "description": source["description"],
        "required": ["spec"],
        "x-kubernetes-validations": [rule(f"self.metadata.name.matches('{pattern}')", why)],
        "properties": {
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": {"type": "object"},
            **fields,
        },
    }


def _plural_of(word: str) -> str:
    return word + ("es" if word.endswith("ch") else "s")


def _structural(node: Json, definitions: Json) -> Json:
    """JSON Schema as a CRD accepts it: no references, no nulls and no unions."""
    node = {key: value for key, value in node.items() if key not in _DROPPED_KEYWORDS}
    if "$ref" in node:
        target = definitions[node.pop("$ref").rpartition("/")[2]]
        return _structural(target | node, definitions)
    if "anyOf" in node:
        (only,) = (option for option in node.pop("anyOf") if option.get("type") != "null")
        return _structural(only | node, definitions)
    if "const" in node:
        node["enum"] = [node.pop("const")]
    default: Any = node.pop("default", None)
    if "properties" in node and default is not None:
        node["default"] = {}  # the API server fills in the fields' own defaults
    elif default not in (None, "", [], {}):
        node["default"] = default
    if node.get("additionalProperties") is False:
        del node["additionalProperties"]
    for key in ("items", "additionalProperties"):
        if key in node:
            node[key] = _structural(node[key], definitions)
    if "properties" in node:
        fields = node["properties"].items()
        node["properties"] = {name: _structural(field, definitions) for name, field in fields}
    if "description" in node:
        node["description"] = " ".join(node["description"].split())
    return node
