"""The driver with `zk=`: a user's framework as an application of `hasched.ha`.

Start reading at `epoch.py`, which holds one leader's decisions. `controller.py` runs it on the
callback thread, and `backend.py` runs the replica.
"""
