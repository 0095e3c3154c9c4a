"""Certificates for servers that a test starts."""

import ssl

import trustme


class Authority:
    def __init__(self, path):
        self.ca, self.path = trustme.CA(), path
        self.ca.cert_pem.write_to_path(path)

    def serving(self, name="127.0.0.1", *, like_mesos=False):
        """`like_mesos` takes only the protocol and a cipher that Mesos does by default."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        key_type = trustme.KeyType.RSA if like_mesos else trustme.KeyType.ECDSA
        self.ca.issue_cert(name, key_type=key_type).configure_cert(context)
        if like_mesos:
            context.maximum_version = ssl.TLSVersion.TLSv1_2
            context.set_ciphers("AES128-SHA")
        return context

    def issue(self, path, name="127.0.0.1"):
        """A certificate and its key, in one file."""
        self.ca.issue_cert(name).private_key_and_cert_chain_pem.write_to_path(path)
        return path
