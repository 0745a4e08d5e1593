"""TLS credentials for a local Dask cluster. Importing this module requires the `dask` extra."""

import ssl
from typing import Any

from distributed import Security


class LocalSecurity(Security):
    """Mutual TLS that writes nothing to a peer that has disconnected.

    Dask closes sockets without a TLS shutdown, and OpenSSL answers with an alert. That write fails
    and leaves an error in a per-thread queue, which fails the next read on any other connection.
    Dask's messages have a length prefix, so truncation is still detected.
    """

    def get_listen_args(self, role: str) -> dict[str, Any]:
        return _ignore_unexpected_eof(super().get_listen_args(role))

    def get_connection_args(self, role: str) -> dict[str, Any]:
        return _ignore_unexpected_eof(super().get_connection_args(role))


def _ignore_unexpected_eof(arguments: dict[str, Any]) -> dict[str, Any]:
    # OpenSSL before version 3 has no such option, and sends no alert.
    arguments["ssl_context"].options |= getattr(ssl, "OP_IGNORE_UNEXPECTED_EOF", 0)
    return arguments
