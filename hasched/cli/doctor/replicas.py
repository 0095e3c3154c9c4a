"""`doctor --url`: asks every replica for its checks, and compares their answers."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from hasched.cli.options.client import NO_CLUSTER_SECONDS
from hasched.client import Client
from hasched.client.addresses import why_not_to_contact
from hasched.doctor.comparison import Offset, check_clocks, check_settings
from hasched.doctor.findings import Subject, listed
from hasched.documents import Check, CheckPage, ClusterStatus
from hasched.errors import Denied, HaschedError

ANSWERING = Subject("replicas.answering", "replace-replica")

# One try. A replica that is slower than this is a finding, not something to wait out.
ASK_TIMEOUT_S = 7.0
PROMPT_S = 0.5


@dataclass(frozen=True)
class _Answer:
    status: ClusterStatus
    page: CheckPage
    offset: Offset


class _ScopeTooNarrow(Denied):
    """The replica knows the token, and does not let it see the checks."""


def ask_replicas(urls: Sequence[str], timeout_s: float) -> Iterator[tuple[str | None, Check]]:
    """Yields each check with the name of the replica that made it, or None if we did."""
    ask = partial(_ask, timeout_s=min(ASK_TIMEOUT_S, timeout_s / 2))
    with ThreadPoolExecutor(16) as pool:
        replies = dict(zip(urls, pool.map(ask, urls), strict=True))
        members = {r.name: r.url for a in _answers(replies).values() for r in a.status.replicas}
        unasked = {name: url for name, url in members.items() if name not in _answers(replies)}
        more = sorted({u for u in unasked.values() if not why_not_to_contact(u, urls)} - set(urls))
        replies |= zip(more, pool.map(ask, more), strict=True)
    answers = _answers(replies)
    for name, answer in answers.items():
        yield from ((name, check) for check in answer.page.checks)
    checks = [*_check_unanswered(replies, members, urls), *_check_same_cluster(answers)]
    if answers:
        checks = checks or [ANSWERING.ok(listed(sorted(answers), most=9))]
        checks += check_settings({name: a.page.settings for name, a in answers.items()})
        checks.append(check_clocks({name: a.offset for name, a in answers.items()}))
    yield from ((None, check) for check in checks)


def _ask(url: str, timeout_s: float) -> _Answer | HaschedError:
    with Client(url, timeout=timeout_s, connect_timeout=NO_CLUSTER_SECONDS) as client:
        status = None
        try:
            status = client.cluster()
            # A second request is answered from the cache, so it gives a tighter clock offset.
            for _ in range(2):
                sent_at, page, back_at = time.time(), client.checks(), time.time()
                if back_at - sent_at < PROMPT_S:
                    break
        except HaschedError as error:
            return _ScopeTooNarrow(str(error)) if status and isinstance(error, Denied) else error
    theirs = page.time.timestamp()
    return _Answer(status, page, Offset(theirs - back_at, theirs - sent_at))


def _answers(replies: dict[str, _Answer | HaschedError]) -> dict[str, _Answer]:
    return {each.page.replica: each for each in replies.values() if isinstance(each, _Answer)}


def _check_unanswered(
    replies: dict[str, _Answer | HaschedError], members: dict[str, str], given: Sequence[str]
) -> Iterator[Check]:
    """Reports the replicas that did not answer."""
    answers = _answers(replies)
    if narrow := [error for error in replies.values() if isinstance(error, _ScopeTooNarrow)]:
        advice = "Use an `admin` token, or a `read` token that was made with no --namespace."
        yield ANSWERING.failed(str(narrow[0]), advice)
    for url, error in replies.items():
        if isinstance(error, _Answer | _ScopeTooNarrow):
            continue
        if isinstance(error, Denied):
            advice = "Use a token that every replica's --tokens-file has."
            yield ANSWERING.failed(str(error), advice, "rotate-credentials")
        elif url not in given:
            # It may be behind a load balancer. The other replicas check its health.
            yield ANSWERING.skipped(f"cannot ask {_cause(url, error)}")
        else:
            advice = "On its host, `hasched doctor --config FILE` needs no running replica."
            yield ANSWERING.failed(_cause(url, error), advice, None if answers else "no-leader")
    for name, url in members.items():
        if name not in answers and not isinstance(replies.get(url), HaschedError):
            why = why_not_to_contact(url, given) or f"another replica answers at {url}"
            yield ANSWERING.skipped(f"cannot ask {name}: {why}")


def _check_same_cluster(answers: dict[str, _Answer]) -> Iterator[Check]:
    """Reports replicas of different clusters in --url, which no single replica can notice."""
    leaders = {a.status.leader for a in answers.values() if a.status.zookeeper}
    known = [{each.name for each in answer.status.replicas} for answer in answers.values()]
    if len(leaders - {None}) > 1 and not set.intersection(*known):
        detail = f"{listed(sorted(answers))} are not all of one cluster"
        yield ANSWERING.failed(detail, "Give each the same --zk, or correct --url.")


def _cause(url: str, error: HaschedError) -> str:
    """The error's cause, without the client's advice on starting a cluster."""
    lines = [line.strip() for line in str(error).splitlines()]
    cause = next((line for line in lines if line.startswith(f"{url}: ")), f"{url}: {lines[0]}")
    return f"{cause}; HASCHED_TLS_CA names whom to trust" if "not trusted" in cause else cause
