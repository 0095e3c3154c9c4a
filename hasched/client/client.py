"""The client: one method for each route of the API. `transport` does the retries."""

from hasched.client.cluster import ClusterCalls
from hasched.client.hosts import HostCalls
from hasched.client.jobs import JobCalls
from hasched.client.namespaces import NamespaceCalls
from hasched.client.secrets import SecretCalls
from hasched.client.tasks import TaskCalls
from hasched.client.waiting import Progress, Waiting
from hasched.client.webhooks import WebhookCalls

__all__ = ["Client", "Progress"]


class Client(
    JobCalls, Waiting, TaskCalls, HostCalls, NamespaceCalls, SecretCalls, WebhookCalls, ClusterCalls
):
    """A connection to a cluster that carries on through the loss of any replica.

    `urls` are the replicas' addresses: a sequence, or text with commas between them. The default
    is HASCHED_URL, and then http://127.0.0.1:8470. Each request is tried for `timeout` seconds,
    and then raises Unavailable. With `connect_timeout`, it does so after that many seconds if no
    replica has accepted a connection.

    `token` defaults to HASCHED_TOKEN, and then to what the file HASCHED_TOKEN_FILE holds at each
    request, and then to the token that this user's own replica on this machine has made. `ca` is a
    PEM file that verifies https:// replicas; it defaults to HASCHED_TLS_CA, and then to the
    system's roots. An address with no scheme means https:// if there is a `ca`, or a token that
    would leave this machine.

    `namespace` defaults to HASCHED_NAMESPACE. Jobs are looked up, applied and listed in it. With
    none, that is `default`; a token that may not read `default` lists all that it may read. With
    "*", lists hold all that the token may read, and a short name still means `default`. A full
    name, such as `web@shop` or `web@default`, means the same to every client.

    A write takes effect once, however often it is tried. To keep that promise across your own
    retries or restarts, pass the same `idempotency_key` again.
    """
