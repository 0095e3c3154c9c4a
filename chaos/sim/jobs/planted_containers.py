"""Bugs in files, addresses and reserved resources, with the features and rules to catch them."""

from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

from chaos.sim.patching import Bug, around
from hasched.scheduler.jobs.task_owner import JobTasks
from hasched.scheduler.mesos.offer_resources import OfferResources
from hasched.server.downloads import Downloads


def downloads_that_mix_up_a_tasks_files() -> AbstractContextManager[object]:
    def offer(real: Any, downloads: Downloads, attempt: Any, number: int, content: str) -> Any:
        return real(downloads, attempt, number, content if number else "another file")

    return around(Downloads, "offer", offer)


def an_address_that_is_not_stored() -> AbstractContextManager[object]:
    return patch.object(JobTasks, "_take_address", lambda *_: None)


def a_launch_that_takes_any_resources() -> AbstractContextManager[object]:
    return around(OfferResources, "_pieces", lambda real, offer, name, _: real(offer, name, "any"))


TARGETS: dict[Bug, tuple[str, str]] = {
    downloads_that_mix_up_a_tasks_files: ("containers", "Tasks get their files"),
    an_address_that_is_not_stored: ("containers", "Dependents wait"),
    a_launch_that_takes_any_resources: ("reservations", "Tasks take their kind of resources"),
}
