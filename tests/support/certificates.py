"""A throwaway authority with a server and a client certificate."""

import ssl
from pathlib import Path

import trustme
from cryptography.hazmat.primitives import serialization


class Certificates:
    """Each file holds PEM. `server_file` is the server's key followed by its certificate."""

    def __init__(self, folder):
        folder = Path(folder)
        self.ca_file, self.server_file = folder / "ca.pem", folder / "server.pem"
        self.cert_file, self.key_file = folder / "client.pem", folder / "client.key"
        authority = trustme.CA()
        server = authority.issue_cert("localhost", "127.0.0.1")
        client = authority.issue_cert("client")
        authority.cert_pem.write_to_path(self.ca_file)
        self.server_file.write_bytes(
            _pkcs8(server.private_key_pem.bytes()) + server.cert_chain_pems[0].bytes()
        )
        client.cert_chain_pems[0].write_to_path(self.cert_file)
        client.private_key_pem.write_to_path(self.key_file)

    def settings(self, *, mutual=False):
        """A client's `tls` section."""
        names = ("ca_file", "cert_file", "key_file") if mutual else ("ca_file",)
        return {name: str(getattr(self, name)) for name in names}

    def server_context(self, *, mutual=False):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=self.ca_file)
        context.load_cert_chain(self.server_file)
        context.verify_mode = ssl.CERT_REQUIRED if mutual else ssl.CERT_NONE
        return context


def _pkcs8(key):
    """The only form of key that Java reads."""
    return serialization.load_pem_private_key(key, None).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
