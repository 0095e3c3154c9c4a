"""Halts a migrated cluster while a Marathon holds its framework ID, until a user resumes it."""

from hasched.ha.log.table import edit
from hasched.proto.records_pb2 import Cluster
from hasched.scheduler.transaction import Transaction

WAY_OUT = "Stop and disable every Marathon, then run `hasched resume`."


def why_yielded(cluster: Cluster) -> str | None:
    if not (rival := cluster.migration.yielded_to):
        return None
    return f"a Marathon has taken the framework back ({rival}), so hasched keeps off Mesos"


def give_way(txn: Transaction, rival: str) -> None:
    """No leader of a halted cluster subscribes."""
    if not (cluster := edit(txn.state.cluster)).halted:
        cluster.halted, cluster.migration.yielded_to = True, rival
        txn.state.put_cluster(cluster)
        txn.note(f"{why_yielded(cluster)}. {WAY_OUT}", alarming=True, reason="marathon_returned")


def take_back(cluster: Cluster) -> None:
    """The caller stores it. The master may list a Marathon whose host has died as subscribed."""
    cluster.halted, cluster.migration.yielded_to = False, ""
    cluster.migration.takes_back = True


def subscribed(txn: Transaction) -> None:
    if txn.state.cluster.migration.takes_back:
        cluster = edit(txn.state.cluster)
        cluster.migration.takes_back = False
        txn.state.put_cluster(cluster)
