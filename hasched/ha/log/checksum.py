"""Wraps each znode's message with the format version and a checksum, and checks both on reading.

A store stays in the first format until its application raises `Cluster.format`. From that commit
on, the log's entries and the snapshots carry the new format, so no older release can misread a
record. So does the heartbeat, which a replica reads before it loads the store or tries to lead.
"""

import zlib
from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from hasched.ha.zookeeper.interface import StoreError
from hasched.proto.store_pb2 import ZnodeData

FIRST_FORMAT = 1
FORMAT = 2  # the newest that this release reads

M = TypeVar("M", bound=Message)


class Damaged(StoreError):
    """A znode is missing or corrupt. `finding` names the znode and the problem."""

    def __init__(self, path: str, problem: str) -> None:
        self.finding = f"{path} {problem}"
        super().__init__(f"the store is damaged: {self.finding}")


def encode_znode(message: Message, format: int = FIRST_FORMAT) -> bytes:
    payload = message.SerializeToString()
    return ZnodeData(format=format, crc32=zlib.crc32(payload), payload=payload).SerializeToString()


def decode_znode(kind: type[M], path: str, data: bytes) -> M:
    try:
        wrapper = ZnodeData.FromString(data)
        if wrapper.format > FORMAT:
            raise StoreError(
                f"{path} is in format {wrapper.format}, and this hasched reads up to format "
                f"{FORMAT}; run a newer release"
            )
        if not wrapper.format or zlib.crc32(wrapper.payload) != wrapper.crc32:
            raise Damaged(path, "fails its checksum")
        return kind.FromString(wrapper.payload)
    except DecodeError:
        raise Damaged(path, "cannot be decoded") from None
