"""Writes the files that are generated from the models. With --check, fails if one is stale."""

import sys
from collections.abc import Iterator
from pathlib import Path

import yaml

from rollcage.api import crd
from rollcage.api.base import Json

ROOT = Path(__file__).resolve().parents[1]
NOTICE = "Generated from operator/rollcage/api by `make generate`. Do not edit."


def generated() -> Iterator[tuple[Path, str]]:
    reference = [f"<!-- {NOTICE} -->\n\n# Resources\n"]
    reference.append(
        "`kubectl explain` has the same text. `kubectl get rollcage` lists them all.\n"
    )
    for kind, model in crd.RESOURCES.items():
        definition = yaml.safe_dump(crd.definition(model), sort_keys=False, width=100)
        for folder in ("crds", "charts/rollcage/definitions"):
            yield ROOT / folder / f"{model.plural}.yaml", f"# {NOTICE}\n{definition}"
        schema = crd.schema(model)
        reference.append(
            f"## {kind}\n\n{schema['description']} Short name: `{model.short_name}`.\n"
        )
        reference.append("| field | type | default | meaning |\n| --- | --- | --- | --- |")
        for part in ("spec", "status"):
            reference.extend(rows(part, schema["properties"][part], kind == "RolloutBatch"))
        reference.append("")
    yield ROOT / "docs/resources.md", "\n".join(reference)


def rows(path: str, node: Json, in_batch: bool) -> Iterator[str]:
    # A batch's tasks and template have an episode's fields, which are listed there.
    if in_batch and path in ("spec.template", "status.deleted"):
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


def main() -> None:
    for path, text in generated():
        if "--check" not in sys.argv:
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
        elif not path.exists() or path.read_text() != text:
            sys.exit(f"{path.relative_to(ROOT)} is stale. Run `make generate`.")


if __name__ == "__main__":
    main()
