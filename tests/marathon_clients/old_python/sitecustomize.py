"""Puts back the names that Python 3.10 took out of `collections`, which the clients still use."""

import collections
import collections.abc

for name in ("Iterable", "Mapping", "MutableMapping", "Sequence"):
    setattr(collections, name, getattr(collections.abc, name))
