"""`doctor --url`: asks every replica for its checks, and compares their answers."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from hasched.cli.options.client import NO_CLUSTER_SECONDS
from hasched.client import Client
from hasched.client.addresses import why_not_to_dial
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


def ask_replicas(urls: Sequence[str], timeout_s: float) -> Iterator[tuple[str | None, Check]]:
    """Each check, with the replica that made it."""
    ask = partial(_ask, timeout_s=min(ASK_TIMEOUT_S, timeout_s / 2))
    with ThreadPoolExecutor(16) as pool:
        heard = dict(zip(urls, pool.map(ask, urls), strict=True))
        members = {r.name: r.url for a in _answers(heard).values() for r in a.status.replicas}
        unheard = {name: url for name, url in members.items() if name not in _answers(heard)}
        more = sorted({u for u in unheard.values() if not why_not_to_dial(u, urls)} - set(urls))
        heard |= zip(more, pool.map(ask, more), strict=True)
    answers = _answers(heard)
    for name, answer in answers.items():
        yield from ((name, check) for check in answer.page.checks)
    checks = [*_silences(heard, members, urls), *_strangers(answers)]
    if answers:
        checks = checks or [ANSWERING.ok(listed(sorted(answers), most=9))]
        checks += check_settings({name: a.page.settings for name, a in answers.items()})
        checks.append(check_clocks({name: a.offset for name, a in answers.items()}))
    yield from ((None, check) for check in checks)


def _ask(url: str, timeout_s: float) -> _Answer | HaschedError:
    with Client(url, timeout=timeout_s, connect_timeout=NO_CLUSTER_SECONDS) as client:
        try:
            status = client.cluster()
            # A second answer reuses the probes of the first, and so tells the time better.
            for _ in range(2):
                sent_at, page, back_at = time.time(), client.checks(), time.time()
                if back_at - sent_at < PROMPT_S:
                    break
        except HaschedError as error:
            return error
    theirs = page.time.timestamp()
    return _Answer(status, page, Offset(theirs - back_at, theirs - sent_at))


def _answers(heard: dict[str, _Answer | HaschedError]) -> dict[str, _Answer]:
    return {each.page.replica: each for each in heard.values() if isinstance(each, _Answer)}


def _silences(
    heard: dict[str, _Answer | HaschedError], members: dict[str, str], given: Sequence[str]
) -> Iterator[Check]:
    answers = _answers(heard)
    for url, error in heard.items():
        if isinstance(error, _Answer):
            continue
        if isinstance(error, Denied):
            advice = "Use a token that every replica's --tokens-file has."
            yield ANSWERING.failed(str(error), advice, "rotate-credentials")
        elif url not in given:
            # Whether it is well, the other replicas say. It may be behind a load balancer.
            yield ANSWERING.skipped(f"cannot ask {_cause(url, error)}")
        else:
            advice = "On its host, `hasched doctor --config FILE` needs no running replica."
            yield ANSWERING.failed(_cause(url, error), advice, None if answers else "no-leader")
    for name, url in members.items():
        if name not in answers and not isinstance(heard.get(url), HaschedError):
            why = why_not_to_dial(url, given) or f"another replica answers at {url}"
            yield ANSWERING.skipped(f"cannot ask {name}: {why}")


def _strangers(answers: dict[str, _Answer]) -> Iterator[Check]:
    """Each of two clusters is sound in itself, so no replica can notice this."""
    leaders = {a.status.leader for a in answers.values() if a.status.zookeeper}
    known = [{each.name for each in answer.status.replicas} for answer in answers.values()]
    if len(leaders - {None}) > 1 and not set.intersection(*known):
        detail = f"{listed(sorted(answers))} are not all of one cluster"
        yield ANSWERING.failed(detail, "Give each the same --zk, or correct --url.")


def _cause(url: str, error: HaschedError) -> str:
    """Without the client's own advice, which is for those who have started no cluster."""
    lines = [line.strip() for line in str(error).splitlines()]
    cause = next((line for line in lines if line.startswith(f"{url}: ")), f"{url}: {lines[0]}")
    return f"{cause}; HASCHED_TLS_CA names whom to trust" if "not trusted" in cause else cause
