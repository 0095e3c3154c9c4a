"""What a program's exit code means, and where to begin looking."""

from hasched.ha.tasks.lifecycle import SUCCEEDED
from hasched.proto.records_pb2 import Attempt

_SIGNALLED = 128
READ_OUTPUT = "Mend what its output complains of"
NO_OUTPUT = "Look in the program's own logs, or run its command by hand on that host"
_CRASHED = "The program crashed; look for the bug"
# What an exit code means, and where to begin. Signals have Linux's numbers, whatever runs this.
_EXIT_CODES = {
    126: (
        "the command is not executable",
        "Check its permissions (in `files`, `executable: true`), and the job's `user`",
    ),
    127: (
        "the command was not found",
        "Check its spelling, and that it is on the agents' PATH, or in `files` or `fetch`",
    ),
    129: ("ended by SIGHUP", "Find out what on the host sent that"),
    130: ("ended by SIGINT", "Find out what on the host sent that"),
    132: ("SIGILL, an illegal instruction", "Check that it is built for the agent's processor"),
    134: ("SIGABRT, the program aborted", _CRASHED),
    135: ("SIGBUS, a bad memory access", _CRASHED),
    136: ("SIGFPE, an arithmetic error", _CRASHED),
    137: ("ended by SIGKILL, often for want of memory", "Try a higher `resources.mem`"),
    139: ("SIGSEGV, a segmentation fault", _CRASHED),
    141: ("SIGPIPE, it wrote to a closed pipe", "Look at the command's pipeline"),
    143: ("ended by SIGTERM, which hasched did not send", "Find out what on the host sent that"),
}


def explain_exit(attempt: Attempt, said: str, usual_advice: str) -> tuple[str, str]:
    code = attempt.exit_code
    if attempt.state == SUCCEEDED:
        advice = "Keep the command in the foreground, or make the job `kind: batch`"
        return "exit code 0, but a service is meant to keep running", advice
    if not attempt.HasField("exit_code"):
        return f"it gave no exit code{said}", usual_advice
    if code in _EXIT_CODES:
        meaning, advice = _EXIT_CODES[code]
        return f"exit code {code} ({meaning})", advice
    if _SIGNALLED < code < _SIGNALLED + 32:
        return f"exit code {code} (ended by signal {code - _SIGNALLED})", usual_advice
    return f"exit code {code}", usual_advice
