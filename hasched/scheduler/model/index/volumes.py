"""The volumes of each job. They outlive it, so they are kept apart from its index."""

from hasched.proto.records_pb2 import Volume
from hasched.scheduler.model.groups import Crowd, Groups, include


class VolumeIndex:
    def __init__(self) -> None:
        # Those that are meant to exist. A rank has one at most, except partway through a snapshot.
        self._of_rank: Groups[tuple[str, int], str] = Groups()
        self.of_job: Groups[str, str] = Groups()
        self.crowds: dict[str, Crowd] = {}
        self.on_agent: Groups[str, str] = Groups()
        self.partly_unlabelled: Groups[str, str] = Groups()  # by agent ID
        # Those that are not.
        self.releasing: Groups[str, str] = Groups()  # by job
        self.denied: dict[str, None] = {}
        # Those of either kind that Mesos has yet to confirm.
        self.unsettled: dict[str, None] = {}

    def of_rank(self, job: str, rank: int) -> str | None:
        return next(iter(self._of_rank.of((job, rank))), None)

    def changed(self, old: Volume | None, new: Volume | None) -> None:
        if old is not None:
            self._count(old, False)
        if new is not None:
            self._count(new, True)

    def _count(self, volume: Volume, present: bool) -> None:
        if volume.purged_at or not volume.ready:
            include(self.unsettled, volume.id, present)
        if volume.denied:
            include(self.denied, volume.id, present)
        elif volume.purged_at:
            self.releasing.include(volume.job, volume.id, present)
        else:
            self._of_rank.include((volume.job, volume.rank), volume.id, present)
            self.of_job.include(volume.job, volume.id, present)
            self.on_agent.include(volume.agent_id, volume.id, present)
            if volume.unlabelled:
                self.partly_unlabelled.include(volume.agent_id, volume.id, present)
            crowd = self.crowds.setdefault(volume.job, Crowd())
            crowd.count(volume.agent_id, volume.attributes, 1 if present else -1)
            if not crowd.per_agent:
                del self.crowds[volume.job]
