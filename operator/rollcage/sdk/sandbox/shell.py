"""A shell session: commands that keep their folder, variables and functions.

Each runs in a new shell, which loads the last one's state and saves its own. So a time-out, `exit`
or a syntax error costs one command, and never the session.
"""

import asyncio
import os
import shlex
from typing import Unpack

from rollcage.sdk.outcomes import ExecResult
from rollcage.sdk.sandbox.attempt import Attempt
from rollcage.sdk.sandbox.commands import AsyncProcess, ExecOptions, Execution, command_spec

# Built-ins only, since a policy can delete any program. @STATE@ and @COMMAND@ are filled in.
_WRAPPER = r"""
__rc_file=/dev/shm/@STATE@; [ -w /dev/shm ] || __rc_file=/tmp/@STATE@
__rc_save() {
  __rc_status=$?; set +eux; IFS='
'
  if [ -n "${BASH_VERSION-}" ]; then
    __rc_state=$(
      for __rc_name in $(compgen -v); do
        case $__rc_name in
          __rc_* | BASH* | _ | IFS | PWD | SHLVL | EUID | UID | PPID | GROUPS | SHELLOPTS) ;;
          RANDOM | SRANDOM | SECONDS | LINENO | FUNCNAME | PIPESTATUS | DIRSTACK | EPOCH*) ;;
          HISTCMD | COMP_WORDBREAKS) ;;
          *) declare -p "$__rc_name" ;;
        esac
      done
      shopt -p extglob; declare -f; alias -p
    )
  else
    __rc_state=$(unset IFS PPID PWD __rc_status __rc_file __rc_id __rc_here; set; export -p)
  fi
  printf '%s\n' "$__rc_state" "umask $(umask)" >"$__rc_file"
  printf '%s\n' "$PWD" >"$__rc_file.cwd"
  exit "$__rc_status"
} 2>/dev/null
[ -z "${BASH_VERSION-}" ] || shopt -s expand_aliases
if [ -f "$__rc_file" ]; then
  for __rc_name in $(export -p | while read -r __rc_a __rc_b __rc_c; do
    [ "$__rc_a" = export ] || __rc_b=$__rc_c; echo "${__rc_b%%=*}"; done); do
    case $__rc_name in
      ROLLCAGE_* | SHLVL | *[!A-Za-z0-9_]*) ;;
      *) command unset "$__rc_name" ;;
    esac
  done
  IFS= read -r __rc_here <"$__rc_file.cwd" && cd "$__rc_here"
  __rc_id=${ROLLCAGE_COMMAND-}; command . "$__rc_file"; export ROLLCAGE_COMMAND="$__rc_id"
fi 2>/dev/null
trap __rc_save EXIT
eval @COMMAND@
"""


class AsyncShell:
    """A shell session. Its commands keep their folder, variables and functions."""

    def __init__(self, attempt: Attempt, options: ExecOptions) -> None:
        self._attempt, self._options = attempt, options
        self._wrapper = _WRAPPER.replace("@STATE@", f".rollcage-shell-{os.urandom(8).hex()}")
        self._one_at_a_time = asyncio.Lock()

    async def exec(self, command: str, **options: Unpack[ExecOptions]) -> ExecResult:
        """Runs a command and waits. `cwd` and `env` stay set, as after `cd` and `export`."""
        async with self._one_at_a_time:
            return await self._execution(command, options).run()

    async def start(self, command: str, **options: Unpack[ExecOptions]) -> AsyncProcess:
        """Starts a command without waiting. Its changes to the session apply when it ends."""
        return AsyncProcess(self._attempt, self._execution(command, options))

    def _execution(self, command: str, own: ExecOptions) -> Execution:
        steps = [
            f"export {shlex.quote(f'{k}={v}')}" for k, v in (own.pop("env", None) or {}).items()
        ]
        if (cwd := own.pop("cwd", None)) is not None:
            steps.append(f"cd {shlex.quote(os.fspath(cwd))} || exit")
        script = self._wrapper.replace("@COMMAND@", shlex.quote("\n".join([*steps, command])))
        spec = command_spec(script, self._options | own)
        return Execution(self._attempt, spec.replace(label=command or ":"), own.get("stdin"))
