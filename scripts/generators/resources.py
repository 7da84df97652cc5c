"""The CRDs and their reference, from the models."""

from collections.abc import Iterator

import yaml

from rollcage.api.base import Json
from rollcage.api.resources import crd

from . import Files, notice

NOTICE = notice("operator/rollcage/api")


def generated() -> Files:
    reference = [f"<!-- {NOTICE} -->\n\n# Resources\n"]
    reference.append(
        "These are all the fields of Rollcage's custom resources. `kubectl explain` shows the\n"
        "same text, and `kubectl get rollcage` lists the objects of every kind.\n\n"
        "`status.usage` has the same fields in every resource, so they are listed only under\n"
        "RolloutBatch. Every amount of usage has the fields of its `status.usage.total`.\n"
    )
    for kind, model in crd.RESOURCES.items():
        definition = yaml.safe_dump(crd.definition(model), sort_keys=False, width=100)
        # The files in crds/ are links to these. The other way round, Helm would warn on each use.
        yield f"charts/rollcage/definitions/{model.plural}.yaml", f"# {NOTICE}\n{definition}"
        schema = crd.schema(model)
        reference.append(
            f"## {kind}\n\n{schema['description']} Short name: `{model.short_name}`.\n"
        )
        reference.append("| field | type | default | meaning |\n| --- | --- | --- | --- |")
        for part in ("spec", "status"):
            reference.extend(rows(part, schema["properties"][part], kind == "RolloutBatch"))
        reference.append("")
    yield "docs/reference/resources.md", "\n".join(reference)


def rows(path: str, node: Json, in_batch: bool) -> Iterator[str]:
    # A batch's tasks and template have an episode's fields, which are listed there.
    if in_batch and path in ("spec.template", "status.deleted"):
        return
    # Usage is the same in every resource, and so are the amounts within it.
    is_amounts = "podSeconds" in node.get("properties", {})
    if (path == "status.usage" and not in_batch) or (is_amounts and path != "status.usage.total"):
        return
    for name, field in node.get("properties", {}).items():
        if in_batch and path == "spec.tasks[]" and name != "id":
            continue
        kind = ", ".join(field.get("enum", [])) or field.get("type", "quantity")
        default = "required" if name in node.get("required", []) else field.get("default", "")
        default = "" if default == {} else str(default).replace("False", "false")
        yield f"| `{path}.{name}` | {kind} | {default} | {field.get('description', '')} |"
        if name != "conditions":
            suffix = "[]" if "items" in field else ".NAME" * ("additionalProperties" in field)
            inner = field.get("items") or field.get("additionalProperties") or field
            yield from rows(f"{path}.{name}{suffix}", inner, in_batch)
