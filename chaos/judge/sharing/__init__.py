"""The promises of namespaces: quotas, guarantees and preemption.

What a namespace uses is worked out here, from its jobs' files and its tasks. The scheduler's own
count is never read. Jobs go by their full names, and every change of a file has a new revision.
"""
