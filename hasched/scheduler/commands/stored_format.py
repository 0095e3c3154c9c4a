"""Raises the store's format with the first record that an older release would misread.

Release 0.1 reads format 1. It would pass quotas, run one team's job as another's user, and take
secrets from its folder alone. The format never goes down again.
"""

from hasched.errors import Conflict
from hasched.ha.log.table import edit
from hasched.scheduler.transaction import Transaction

SHARING_FORMAT = 2  # namespaces, preemptible jobs and stored secrets


def require_sharing(txn: Transaction, feature: str) -> None:
    """Call it in the command that stores `feature`, so that both are in one commit."""
    if txn.state.format >= SHARING_FORMAT:
        return
    if older := txn.view.replicas_below_format(SHARING_FORMAT):
        raise Conflict(
            f"{feature} would raise the store to format {SHARING_FORMAT}, which these replicas "
            f"cannot read: {', '.join(older)}; upgrade or stop them first"
        )
    cluster = edit(txn.state.cluster)
    cluster.format = SHARING_FORMAT
    txn.state.put_cluster(cluster)
    txn.note("stored format raised", format=SHARING_FORMAT, reason=feature)
