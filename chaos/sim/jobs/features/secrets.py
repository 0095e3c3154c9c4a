"""The workload of a service whose stored secret is set late, and then rotated."""

from chaos.history import Action, Step
from chaos.sim.cluster.world import expect
from chaos.sim.jobs.features.services import LIMITS
from chaos.sim.jobs.features.user import User
from chaos.sim.jobs.world import SECRETS_KEY
from hasched.proto.scheduler_pb2 import Call
from hasched.scheduler.model.requests import SetSecret

JOB, SECRET = "guarded", "password"


async def secrets(user: User) -> None:
    rng, mesos = user.rng, user.world.mesos
    limits = dict(zip(("max_unavailable", "max_surge"), rng.choice(LIMITS), strict=True))
    keys = {"instances": rng.randint(1, 3), "ports": ["main"], "secrets": {"PASSWORD": SECRET}}
    await user.apply(user.job(JOB, update=limits, **keys))
    value = 0
    await _set(user, value, "start")
    async for roll in user.turns(2):
        if roll < 0.3:
            user.disturb_next(rng.choice([Call.KILL, Call.ACCEPT]))
        await _set(user, value := value + 1, "restart")

    async for status in user.watch(JOB):
        if status.rollout and status.rollout.state == "complete":
            break
    # A task that has been given up may run on out of reach, with any value.
    view = await user.wait(lambda: user.world.committed, 60)
    for task_id in view.state.index.of_job(JOB).min_ready_from if view else ():
        if task := mesos.running.get(task_id):
            expect(task.env["PASSWORD"] == str(value), f"{task_id} to have the latest secret")


async def _set(user: User, value: int, judged_as: Action) -> None:
    """To the judge, a rotation is a restart, and the first value is a needless start."""
    step, clients = Step(f"secret-{value}", judged_as, JOB), user.world.clients
    ciphertext = SECRETS_KEY.encrypt(SECRET, str(value))
    clients.announce(step, SetSecret(SECRET, SECRETS_KEY.id, ciphertext, judged_as == "restart"))
    expect((await clients.ask(step)).status < 300, "the secret to be stored")
