"""The checks behind `hasched doctor`. They only read, and no finding holds a secret.

A check *fails* when something is broken now, *warns* of a risk, and is *skipped* when it could not
be made. Its text must not depend on which replica makes it, so that equal findings can be merged.
"""
