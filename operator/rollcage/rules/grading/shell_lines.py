"""Reads a shell script far enough to say which commands it runs, and which of them it must."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from rollcage.rules.grading.command_words import Words

_PARSER = Parser(Language(tree_sitter_bash.language()))
_SEQUENCES = ("program", "subshell", "compound_statement")
_COMMANDS = ("command", "declaration_command", "variable_assignment", "test_command")
_LITERALS = ("word", "number", "raw_string", "string", "string_content", "concatenation", '"')
# `pytest || exit 1` needs pytest. `python a.py || python3 a.py` needs neither.
_GIVING_UP = re.compile(r"[{(\s]*(exit|echo|printf|false|true|:|\w+=)")
# `pytest | tee log` hides a failure, which nobody means it to.
_ONLY_SHOWS = re.compile(r"(tee|tail|head|cat)\b")
_MAX_DEPTH = 100


class Weight(IntEnum):
    MAY_RUN = 0  # in a branch, a loop or a function
    RUNS = 1
    DECIDES = 2  # its failure is the script's, or is meant to be


@dataclass(frozen=True)
class Step:
    words: Words
    text: str
    weight: Weight


def looks_malformed(script: str) -> bool:
    """The parser also stumbles over some sound scripts."""
    return _PARSER.parse(script.encode(errors="replace")).root_node.has_error


def steps_of(script: str) -> list[Step]:
    root = _PARSER.parse(script.encode(errors="replace")).root_node
    stops_at_failures = bool(re.search(r"\bset -[a-z]*e|\A#!.{,256} -[a-z]*e", script))
    weight = Weight.MAY_RUN if root.has_error else Weight.DECIDES
    return list(_Reader(stops_at_failures and "set +e" not in script).read(root, weight, 0))


@dataclass(frozen=True)
class _Reader:
    stops_at_failures: bool

    def read(self, node: Node, weight: Weight, depth: int) -> Iterator[Step]:
        if depth > _MAX_DEPTH:
            return
        for part, own in self._parts(node):
            yield from self.read(part, min(weight, own), depth + 1)
        if node.type in _COMMANDS and not (node.parent and node.parent.type in _COMMANDS):
            yield Step(_words(node), _text(node), weight)

    def _parts(self, node: Node) -> Iterator[tuple[Node, Weight]]:
        parts = [part for part in node.named_children if part.type != "comment"]
        for part in parts:
            is_last, after = part == parts[-1], part.next_sibling
            if after and after.type == "&":
                yield part, Weight.MAY_RUN
            elif node.type in _SEQUENCES:
                yield part, Weight.DECIDES if is_last or self.stops_at_failures else Weight.RUNS
            elif node.type == "pipeline":
                decides = is_last or _ONLY_SHOWS.match(_text(parts[-1]))
                yield part, Weight.DECIDES if decides else Weight.RUNS
            elif node.type == "redirected_statement" or _is_list(node, "&&"):
                yield part, Weight.DECIDES
            elif _is_list(node, "||"):
                is_needed = not is_last and _GIVING_UP.match(_text(parts[-1]))
                yield part, Weight.RUNS if is_needed else Weight.MAY_RUN
            else:
                is_condition = node.type == "if_statement" and part == parts[0]
                yield part, Weight.RUNS if is_condition else Weight.MAY_RUN


def _is_list(node: Node, operator: str) -> bool:
    return node.type == "list" and any(child.type == operator for child in node.children)


def _text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def _words(command: Node) -> Words:
    if not (name := command.child_by_field_name("name")):
        return ()
    return tuple(map(_literal, [*name.children[:1], *command.children_by_field_name("argument")]))


def _literal(word: Node) -> str | None:
    def is_literal(node: Node) -> bool:
        expands = node.type == "word" and re.search(r"[*?\[{~]", _text(node))
        return node.type in _LITERALS and not expands and all(map(is_literal, node.children))

    try:
        return "".join(shlex.split(_text(word))) if is_literal(word) else None
    except ValueError:
        return None
