"""The TLS ciphers that Mesos needs."""

import ssl

# Unless LIBPROCESS_SSL_CIPHERS is set, Mesos accepts none of the ciphers that Python offers.
_MESOS_CIPHERS = ("AES256-SHA", "AES128-SHA")


def add_mesos_ciphers(context: ssl.SSLContext) -> ssl.SSLContext:
    """Offers Mesos's ciphers last, so that a server that has better ones still picks those."""
    offered = [cipher["name"] for cipher in context.get_ciphers()]
    context.set_ciphers(":".join([*offered, *_MESOS_CIPHERS]))
    return context
