"""Raises the store's format with the first record that an older release would misread.

Release 0.1 reads format 1. It would pass quotas, run one team's job as another's user, take
secrets from its folder alone, and set aside a job with a key that it lacks.
The format never goes down again.
"""

from hasched.errors import Conflict
from hasched.ha.log.table import edit
from hasched.scheduler.transaction import Transaction

FORMAT_2 = 2


def require_format_2(txn: Transaction, feature: str) -> None:
    """Call it in the command that stores `feature`, so that both are in one commit."""
    if txn.state.format >= FORMAT_2:
        return
    if older := txn.view.replicas_below_format(FORMAT_2):
        raise Conflict(
            f"{feature} would raise the store to format {FORMAT_2}, which these replicas "
            f"cannot read: {', '.join(older)}; upgrade or stop them first"
        )
    cluster = edit(txn.state.cluster)
    cluster.format = FORMAT_2
    txn.state.put_cluster(cluster)
    txn.note("stored format raised", format=FORMAT_2, reason=feature)
