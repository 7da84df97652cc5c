"""A template's steps as a Dockerfile that does what E2B's builder would."""

import itertools
import json
import posixpath
import re
import shlex
from typing import Annotated, Literal

from pydantic import Field

from rollcage.e2b_api.bodies import Body
from rollcage.e2b_api.refusals import Refusal

FilesHash = Annotated[str, Field(pattern=r"^[0-9a-f]{1,128}$")]

# Each template has this user, who acts unless a step or a request names another.
USUAL_USER = "user"
_ACCOUNT = re.compile(r"[\w][-\w.]*(:[\w][-\w.]*)?", re.ASCII)
_ADD_USER = """\
id -u {name} >/dev/null 2>&1 || {{
n=1000; while grep -qs "^[^:]*:[^:]*:$n:" /etc/passwd /etc/group; do n=$((n + 1)); done
echo "{name}:x:$n:$n::/home/{name}:/bin/bash" >>/etc/passwd && echo "{name}:x:$n:" >>/etc/group &&
mkdir -p /home/{name} && {{ cp -R -n /etc/skel/. /home/{name} 2>/dev/null || :; }} &&
chown -R $n:$n /home/{name}
}}"""
# Run in each sandbox of a template, so that one with no steps needs no build.
SETUP = (
    "# Adds the account that each E2B template has.\n"
    + _ADD_USER.format(name=USUAL_USER)
    + " && { [ ! -d /etc/sudoers.d ] || "
    f"echo '{USUAL_USER} ALL=(ALL:ALL) NOPASSWD: ALL' >/etc/sudoers.d/e2b; }}"
)
# Only what it makes goes to the user.
_MAKE_FOLDER = (
    'new=; top="$1"; while [ ! -d "$top" ]; do new="$top"; top=$(dirname "$top"); done; '
    '[ -z "$new" ] || { mkdir -p "$1" && chown -R "$2" "$new"; }'
)


class Step(Body):
    type: Literal["RUN", "COPY", "ENV", "USER", "WORKDIR"]
    args: Annotated[list[str], Field(min_length=1)]
    files_hash: FilesHash | None = None
    # E2B would run it again, where the others come from its cache.
    force: bool | None = None
    force_upload: bool | None = None


def in_bash(line: str) -> list[str]:
    return ["/bin/bash", "-l", "-c", line]


class Dockerfile:
    """The files of step N are in the context's folder N."""

    def __init__(self, image: str, user: str, workdir: str | None) -> None:
        self.user, self.workdir = user, workdir
        self._lines = [f"FROM {image}", "WORKDIR /"]
        self._add_user(USUAL_USER)

    @property
    def text(self) -> str:
        return "\n".join(self._lines) + "\n"

    def add(self, number: int, step: Step) -> None:
        first, second, third, fourth, *_ = *step.args, "", "", ""
        if step.type == "RUN":
            there = f"cd {shlex.quote(self.workdir) if self.workdir else '~'} || exit"
            self._run(_account(second or self.user), *in_bash(f"{there}\n{first}"))
        elif step.type == "COPY":
            self._copy(f"{number}/{_before_pattern(first)}", second, third or self.user, fourth)
        elif step.type == "ENV":
            self._set_variables(step.args)
        elif step.type == "USER":
            self.user = _account(first)
            if not (name := first.partition(":")[0]).isdigit():
                self._add_user(name)
        else:
            self.workdir = posixpath.normpath(posixpath.join(self.workdir or "/", first))
            owner = self.user if re.search(r":|^\d+$", self.user) else f"{self.user}:"
            self._run("root", "/bin/sh", "-c", _MAKE_FOLDER, "sh", self.workdir, owner)

    def _run(self, user: str, *argv: str) -> None:
        self._lines += [f"USER {user}", f"RUN {json.dumps(argv)}"]

    def _add_user(self, name: str) -> None:
        self._run("root", "/bin/sh", "-c", _ADD_USER.format(name=name))

    def _copy(self, source: str, target: str, owner: str, mode: str) -> None:
        if not re.fullmatch("[0-7]{0,4}", mode):
            raise Refusal(400, f"COPY: {mode!r} is not a mode.")
        home = "/root" if self.user in ("root", "0") else f"/home/{self.user.partition(':')[0]}"
        paths = [source, posixpath.join(self.workdir or home, target)]
        flags = f"--chown={_account(owner)}" + (f" --chmod={mode}" if mode else "")
        literal = [re.sub(r"""([$"'\\])""", r"\\\1", path) for path in paths]
        self._lines.append(f"COPY {flags} {json.dumps(literal)}")

    def _set_variables(self, words: list[str]) -> None:
        for name, value in itertools.zip_longest(words[::2], words[1::2]):
            if value is None or not re.fullmatch(r"[-\w.]+", name) or re.search("[\r\n]", value):
                raise Refusal(400, f"ENV: {name!r} needs a plain name, and a value of one line.")
            # As on E2B, $NAME in it is expanded.
            escaped = re.sub(r'(["\\])', r"\\\1", value)
            self._lines.append(f'ENV {name}="{escaped}"')


def _account(text: str) -> str:
    if not _ACCOUNT.fullmatch(text):
        raise Refusal(400, f"{text!r} is not a user.")
    return text


def _before_pattern(source: str) -> str:
    """The client has sent only what matches, and E2B copies all of that from this folder."""
    literal = itertools.takewhile(lambda part: not re.search(r"[*?[{]", part), source.split("/"))
    return posixpath.normpath("/".join(literal) or ".")
