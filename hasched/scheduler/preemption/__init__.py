"""Evicts preemptible tasks for work that has a better right to their room.

| Module               | Says                                                        |
|----------------------|-------------------------------------------------------------|
| `preemptor.py`       | when to plan for which waiting job                          |
| `claimants.py`       | whether a job may evict at all, and which tasks it wants    |
| `planning.py`        | where those would run, and what must go to keep the quota   |
| `expected_room.py`   | what each agent will have free                              |
| `victims.py`         | which tasks may go, and what harm that does                 |
| `victim_search.py`   | on which agent the least harm makes room                    |
| `claim_lifecycle.py` | how a plan becomes a stored claim, and when that lapses     |
| `forecast.py`        | what all this would do, for a dry run                       |
"""
