"""The reference of the chart's values, from values.yaml and the comment above each key."""

import json
from collections.abc import Iterator
from itertools import takewhile

import yaml

from rollcage.api.base import Json

from . import CHART, Files, notice, row

_INTRODUCTION = """# Chart values

Set them with `--set` or `--values`, as [the install guide](../install.md) shows. The chart refuses
a value that it does not know."""
_HEADER = "| value | default | meaning |\n| --- | --- | --- |"


def generated() -> Files:
    text = (CHART / "values.yaml").read_text()
    lines, defaults = text.splitlines(), yaml.safe_load(text)
    general, sections = ["", _HEADER], []
    for key, node in yaml.compose(text).value:
        if _is_section(node):
            sections.append(f"\n## {key.value}\n")
            if comment := _comment(key, lines):
                sections.append(f"{comment}\n")
            sections += [_HEADER, *_rows(f"{key.value}.", node.value, defaults[key.value], lines)]
        else:
            general += _rows("", [(key, node)], defaults, lines)
    head = f"<!-- {notice('charts/rollcage/values.yaml')} -->\n\n{_INTRODUCTION}"
    yield "docs/reference/values.md", "\n".join([head, *general, *sections, ""])


def _rows(
    prefix: str, pairs: list[tuple[yaml.Node, yaml.Node]], defaults: Json, lines: list[str]
) -> Iterator[str]:
    for key, node in pairs:
        name, default, comment = prefix + key.value, defaults[key.value], _comment(key, lines)
        if not _is_section(node):
            yield row(f"`{name}`", f"`{json.dumps(default, ensure_ascii=False)}`", comment)
            continue
        if comment:
            yield row(f"`{name}`", "", comment)
        yield from _rows(f"{name}.", node.value, default, lines)


def _is_section(node: yaml.Node) -> bool:
    return isinstance(node, yaml.MappingNode) and not node.flow_style


def _comment(key: yaml.Node, lines: list[str]) -> str:
    above = (line.strip() for line in reversed(lines[: key.start_mark.line]))
    comments = [line.lstrip("# ") for line in takewhile(lambda line: line.startswith("#"), above)]
    return " ".join(reversed(comments))
