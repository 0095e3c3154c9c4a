"""What launching one task costs the leader, counted in ordinary tasks.

A step launches up to a total weight, so that no job can hold the loop long enough to depose it.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from hasched.spec.conflicts import count_references

# A gang is launched in one step, whatever it weighs.
MAX_GANG_WEIGHT = 5_000

_TEXTS_PER_TASK = 50
_BYTES_PER_TASK = 16 * 1024
_TEXTS_PER_PORT = 5  # it is a resource, a variable and more
_TASKS_PER_ADDRESS_LIST = 2
_NOT_SENT = ("constraints", "after", "data_per_rank")


def weight_of_texts(texts: Iterable[str]) -> float:
    return sum(1 / _TEXTS_PER_TASK + len(text) / _BYTES_PER_TASK for text in texts)


def weight_of_job(form: Mapping[str, Any], words: Iterable[str]) -> int:
    """From its normal form, and the words of its command in which $(NAME) is written out."""
    sent = {key: value for key, value in form.items() if key not in _NOT_SENT}
    references = count_references(words, form.get("env", {}))
    return int(
        1
        + weight_of_texts([*_texts(sent), max(form.get("data_per_rank", [""]), key=len)])
        + (len(form.get("ports", ())) * _TEXTS_PER_PORT + references.uses) / _TEXTS_PER_TASK
        + references.env_bytes / _BYTES_PER_TASK
        + references.address_lists * _TASKS_PER_ADDRESS_LIST
    )


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from (key + text for text in _texts(item))
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item)
    else:
        yield str(value)
