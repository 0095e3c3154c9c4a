"""Checks that the Mesos master can be found and reached, and that it accepts our credential."""

from hasched import web
from hasched.doctor.findings import TIMEOUT_S, Subject, with_timeout
from hasched.documents import Check
from hasched.ha.mesos.http import HttpMasters
from hasched.ha.mesos.interface import NoStream, Rejected

MASTER = Subject("mesos.master", "mesos-unreachable")

_ADVICE = "Check the masters, --master, and the network to them."


async def check_master(masters: HttpMasters) -> list[Check]:
    late = MASTER.failed(f"no master answered in {TIMEOUT_S:g} s", _ADVICE)
    return await with_timeout(_ask(masters), [late])


async def _ask(masters: HttpMasters) -> list[Check]:
    try:
        url = await masters.check()
    except Rejected as error:
        advice = "Fix --master, or the file that --mesos-credentials-file or --mesos-ca names."
        return [MASTER.failed(str(error), advice, "rotate-credentials")]
    except NoStream as error:
        return [MASTER.failed(str(error), _ADVICE)]
    if masters.access.principal is None:
        return [MASTER.ok(f"{url} leads, and asks for no credential")]
    if url.startswith("http:") and not web.is_loopback_url(url):
        advice = "Turn TLS on at the masters, and set --mesos-ca."
        detail = f"the credential goes to {url} unencrypted"
        return [MASTER.warning(detail, advice, "first-deployment")]
    return [MASTER.ok(f"{url} leads, and lets {masters.access.principal} in")]
