"""Has the shell that starts a task write the job's `files`.

Each file's content travels in a variable, so that the shell never reads it as script, and no
command line shows it.
"""

import shlex
from collections.abc import Mapping
from typing import NamedTuple

from hasched.spec.job import Job as Spec
from hasched.spec.launch_size import FILE_VARIABLE
from hasched.spec.names import full_name

# It takes the mode, the path and the content. An archive may have left a file or a link there.
_PUT = (
    'put() { mkdir -p "${2%/*}" && rm -f "$2" && (umask 77; printf %s "$3" >"$2") && '
    'chmod "$1" "$2" || exit; }'
)


class WrittenFiles(NamedTuple):
    script: str = ""  # goes before the script that starts the command
    variables: Mapping[str, str] = {}
    secrets: Mapping[str, str] = {}  # more variables


def written_by_shell(spec: Spec, secrets: Mapping[str, str]) -> WrittenFiles:
    if not spec.files or not spec.starts_in_shell:
        return WrittenFiles()
    steps, plain, hidden = ["PATH=/usr/bin:/bin:$PATH", _PUT], {}, {}
    for number, (path, file) in enumerate(spec.files.items()):
        variable = f"{FILE_VARIABLE}{number}"
        if file.secret:
            hidden[variable] = secrets[full_name(spec.namespace, file.secret)]
            mode = "700" if file.executable else "600"
        else:
            plain[variable] = file.text or ""
            mode = "755" if file.executable else "644"
        steps.append(f'put {mode} "$MESOS_SANDBOX"/{shlex.quote(path)} "${variable}"')
    script = f"({'; '.join(steps)}) || exit 126; unset {' '.join([*plain, *hidden])}; "
    return WrittenFiles(script, plain, hidden)
