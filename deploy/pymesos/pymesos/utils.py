"""The names of `pymesos.utils`."""

from hasched.ha import decode_data, encode_data

__all__ = ["decode_data", "encode_data"]
