"""The shell script that runs a task's command, so that stopping the task waits for its programs.

Mesos ends a task when the process that it started ends. A shell dies at once on SIGTERM, which
would leave its programs no grace, or leave them running beside the task's replacement. As process 1
of a container, a shell ignores the signal instead, and its programs never get it.
"""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence

SHELL = "/bin/sh"
EXEC_ARGUMENTS = 'exec "$@"'

_SHELL_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)

# The wrapper's own stderr is closed, or it would print "Terminated" into the task's.
_START = "exec 3>&2 2>/dev/null; (exec 2>&3 3>&-; {run})"

# Mesos signals every process of the task's session itself. A shell runs a trap only once its
# foreground command has ended.
_ON_HOST = f"trap hasched_stop=1 TERM; {_START}; hasched_status=$?"

# Docker signals process 1 alone, and again for each repeated kill. For process 1, `-$$` is every
# other process of the container.
_IN_DOCKER = (
    f"""trap 'hasched_stop=1; trap "" TERM; kill -TERM -$$' TERM; {_START} & """
    'wait $!; hasched_status=$?; [ -z "$hasched_stop" ] || { wait $!; hasched_status=$?; }'
)

# After SIGTERM, it waits until no other process of the task is alive: one in its session or, as
# process 1, its container, or a younger one with its task's ID. The fields of /proc/PID/stat after
# the name are state, parent, group and session, and the twentieth is the time of its start.
# It is one line, since Mesos logs the process tree with a line for each process.
_WAIT_FOR_THE_REST = (
    '; alive() { read -r line <"$1" || return; environ=${1%stat}environ; pid=${line%% *}; '
    'set -- ${line##*) }; [ "$pid" != $$ ] && [ "$1" != Z ] || return; '
    '[ "$4" = $$ ] || [ $$ = 1 ] || { [ "${20}" -ge "$began" ] && [ "$pid" != "$PPID" ] && '
    'grep -qszxF "HASCHED_TASK_ID=$HASCHED_TASK_ID" "$environ"; }; }; '
    '[ -z "$hasched_stop" ] || { PATH=/usr/bin:/bin:$PATH; read -r line </proc/$$/stat; '
    "set -- ${line##*) }; began=${20}; }; "
    'while [ -n "$hasched_stop" ]; do hasched_stop=; for stat in /proc/[0-9]*/stat; do '
    'while alive "$stat"; do hasched_stop=1; sleep 0.1 || sleep 1; done; done; done; '
    "exit $hasched_status"
)

_PAUSE = "PATH=/usr/bin:/bin:$PATH; sleep 0.1 || sleep 1"

# In a task group, Mesos signals only this shell. It passes that on to the others of its session,
# apart from its parent, which is Mesos's own, and waits for them.
_NESTED = (
    'others() { rest=; for stat in /proc/[0-9]*/stat; do read -r line <"$stat" || continue; '
    'pid=${line%% *}; set -- ${line##*) }; [ "$4" != "$session" ] || [ "$1" = Z ] || '
    '[ $pid = $$ ] || [ $pid = $PPID ] || rest="$rest $pid"; done; }; '
    f"trap hasched_stop=1 TERM; {_START} & "
    '[ -n "$hasched_stop" ] || wait $!; hasched_status=$?; [ -z "$hasched_stop" ] || { '
    "read -r line </proc/$$/stat; set -- ${line##*) }; session=$4; others; kill -TERM $rest; "
    f'wait $!; hasched_status=$?; while others; [ -n "$rest" ]; do {_PAUSE}; done; }}; '
)


def supervised(
    words: Sequence[str], run: str, shell: str = SHELL, *, in_docker: bool = False
) -> list[str]:
    """The command line that runs the script `run`, which executes `words`, under the wrapper."""
    script = (_IN_DOCKER if in_docker else _ON_HOST).replace("{run}", run)
    return [shell, "-c", script + _WAIT_FOR_THE_REST, "sh", *words]


def odd_names(names: Iterable[str]) -> list[str]:
    """Those that a shell would drop, since it cannot spell them, such as `discovery.type`."""
    return sorted(name for name in names if not _SHELL_NAME.fullmatch(name))


def keep_variables(variables: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """A script that executes "$@" with these variables, and the copies that it needs.

    Each passes through under another name, and `env` restores it.
    """
    copies = {f"HASCHED_COPY_{number}": name for number, name in enumerate(variables)}
    restored = "".join(f'{shlex.quote(name)}="${copy}" ' for copy, name in copies.items())
    script = f'exec /usr/bin/env -- {restored}"$@"' if copies else EXEC_ARGUMENTS
    return script, {copy: variables[name] for copy, name in copies.items()}


def nested(words: Sequence[str], run: str, enter: str, after: str, mark: str) -> list[str]:
    """Like `supervised`, for a member of a task group.

    `enter` is a script that goes first. The command starts once the file `after` exists, and the
    file `mark` is made if it succeeds. Each of the three may be empty.
    """
    wait = f"until [ -e {after} ]; do ({_PAUSE}); done; " if after else ""
    done = f'[ "$hasched_status$hasched_stop" != 0 ] || : >{mark} || exit; ' if mark else ""
    script = f"{enter}{wait}{_NESTED.replace('{run}', run)}{done}exit $hasched_status"
    return [SHELL, "-c", script, "sh", *words]
