"""The command that gets a run which went badly to its goal."""

from hasched.proto.records_pb2 import Run
from hasched.scheduler.batch import retries
from hasched.scheduler.model import params
from hasched.scheduler.view import View
from hasched.spec.job import Job as Spec
from hasched.views import words


def can_retry(view: View, run: Run) -> bool:
    return retries.went_badly(run) and retries.obstacle(view, run) is None


def command_to_mend(view: View, run: Run) -> str:
    if can_retry(view, run):
        return words.command("retry", run.job, "--run", run.number)
    return words.run_again(run)


def what_runs_again(view: View, run: Run) -> str:
    if run.gang or not run.succeeded or not can_retry(view, run):
        return "all its ranks"
    return f"only the {words.count(run.size - run.succeeded, 'rank')} that did not succeed"


def command_to_trigger(view: View, spec: Spec) -> str:
    declared = params.declared(view.state, spec)
    required = (name for name, default in declared.items() if default is None)
    given = (word for name in required for word in ("--param", f"{name}=VALUE"))
    return words.command("trigger", spec.full_name, *given)
