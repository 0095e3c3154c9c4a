"""Plays a Mesos with a few agents, and the programs of one service, second by second."""

from hasched.ha.tasks.status import Report
from hasched.scheduler.model.resources import thousandths


class Site:
    def __init__(self, cluster, **cpus):
        """`cpus` are by agent. The command "crash N" ends after N seconds; others run on."""
        self.cluster, self.cpus = cluster, cpus
        self.ever_stopped = []

    def tasks(self, job="web"):
        return [self.cluster.task(task) for task in self.cluster.running(job)]

    def command(self, task):
        return self._spec(task).command

    def working(self, job="web"):
        """The running tasks that are not about to crash."""
        ready = (task for task in self.tasks(job) if task.ready)
        return [task for task in ready if not self.command(task).startswith("crash")]

    def play(self, seconds, job="web"):
        """Returns the fewest working tasks that the job had meanwhile."""
        cluster, fewest = self.cluster, len(self.working(job))
        for _ in range(seconds):
            self._end_tasks()
            fewest = min(fewest, len(self.working(job)))
            before = len(cluster.launched)
            cluster.feed(*filter(None, map(self._offer, self.cpus)))
            cluster.report(Report.RUNNING, *cluster.launched[before:])
            fewest = min(fewest, len(self.working(job)))
            cluster.wait(1)
        return fewest

    def _spec(self, task):
        return self.cluster.state.index.jobs[task.job].spec(task.version)

    def _live(self):
        return [task for job in list(self.cluster.state.jobs) for task in self.tasks(job)]

    def _end_tasks(self):
        for task in self._live():
            words = self.command(task).split()
            if task.state == "stopping":
                self.ever_stopped.append(task.id)
                self.cluster.report(Report.KILLED, task.id)
            elif words[0] == "crash" and task.state == "running":
                uptime = self.cluster.now - task.started_at.timestamp()
                if uptime >= float(words[1]):
                    self.cluster.report(Report.FAILED, task.id, exit_code=1)

    def _offer(self, agent):
        used = sum(self._spec(t).resources["cpus"] for t in self._live() if t.agent_id == agent)
        free = self.cpus[agent] - used
        if thousandths(free) > 0:
            return self.cluster.make_offer(agent, cpus=free, attributes={"rack": agent})
        return None
