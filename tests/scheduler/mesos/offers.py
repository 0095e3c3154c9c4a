"""Offers as Mesos would send them."""

from hasched.proto import mesos_pb2 as mesos

RESERVED = [{"type": "STATIC", "role": "hasched"}]
_ALLOCATED = {"role": "hasched"}


def scalar(name, amount, **more):
    return mesos.Resource(
        name=name, type="SCALAR", scalar={"value": amount}, allocation_info=_ALLOCATED, **more
    )


def ports(*spans, name="ports", **more):
    ranges = {"range": [{"begin": begin, "end": end} for begin, end in spans]}
    return mesos.Resource(
        name=name, type="RANGES", ranges=ranges, allocation_info=_ALLOCATED, **more
    )


def offer(*resources, **more):
    return mesos.Offer(
        id={"value": "offer"},
        framework_id={"value": "framework"},
        agent_id={"value": "agent"},
        hostname="node-1",
        resources=resources,
        **more,
    )
