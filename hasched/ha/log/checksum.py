"""Wraps each znode's message with the format version and a checksum, and checks both on reading."""

import zlib
from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from hasched.ha.zookeeper.interface import StoreError
from hasched.proto.store_pb2 import ZnodeData

FORMAT = 1

M = TypeVar("M", bound=Message)


class Damaged(StoreError):
    """A znode is missing or corrupt. `finding` names the znode and the problem."""

    def __init__(self, path: str, problem: str) -> None:
        self.finding = f"{path} {problem}"
        super().__init__(f"the store is damaged: {self.finding}")


def encode_znode(message: Message) -> bytes:
    payload = message.SerializeToString()
    return ZnodeData(format=FORMAT, crc32=zlib.crc32(payload), payload=payload).SerializeToString()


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
