"""TLS settings, written the same way for Kafka and for sinks."""

import ssl
from typing import Self

from pydantic import SecretStr, model_validator

from spanscore.config.values import ExistingFile, Section


class Tls(Section):
    ca_file: ExistingFile | None = None
    """The authorities to trust, in PEM. Defaults to the system's."""
    cert_file: ExistingFile | None = None
    """A client certificate in PEM, for mutual TLS."""
    key_file: ExistingFile | None = None
    """The client certificate's key, unless `cert_file` holds it."""
    key_password: SecretStr | None = None

    @model_validator(mode="after")
    def _loads(self) -> Self:
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs a cert_file beside it")
        try:
            self.context()
        except ssl.SSLError as error:
            raise ValueError(
                f"its files do not load ({error.reason or 'not PEM, or a wrong key_password'})"
            ) from error
        except OSError as error:
            raise ValueError(f"its files cannot be read ({error.strerror})") from error
        return self

    def context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.ca_file)
        if self.cert_file:
            # Without a password OpenSSL would prompt on the terminal.
            password = self.key_password.get_secret_value() if self.key_password else ""
            context.load_cert_chain(self.cert_file, self.key_file, password)
        return context
