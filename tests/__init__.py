"""A folder with a shared cluster is a package, so that the cluster ends with that folder's tests.

Idle clusters would otherwise pile up, and slow down all later tests.
"""
