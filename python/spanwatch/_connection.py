"""Where a server is, and how to prove who calls."""

import os
from pathlib import Path

import grpc

File = str | os.PathLike[str]

DEFAULT_ADDRESS = "127.0.0.1:50051"
OPTIONS: list[tuple[str, int | str]] = [
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 2_000),
    # The last report on a long answer can pass the default of 4 MiB.
    ("grpc.max_receive_message_length", -1),
]


class Connection:
    def __init__(
        self, address: str, token: str | None, ca: File | None, cert: File | None, key: File | None
    ) -> None:
        if bool(cert) != bool(key):
            raise ValueError("a client certificate and its key must be given together")
        scheme, _, rest = address.rpartition("://")
        self.target = address if scheme == "unix" else rest.rstrip("/")
        # gRPC would send a socket's path as the authority, which is no valid host.
        is_socket = self.target.startswith("unix:")
        self.options = [*OPTIONS, ("grpc.default_authority", "localhost")] if is_socket else OPTIONS
        files = (Path(path).read_bytes() if path else None for path in (ca, key, cert))
        has_tls = scheme == "https" or ca or cert
        self.credentials = grpc.ssl_channel_credentials(*files) if has_tls else None
        # A token that was read from a file may have a byte order mark and a line end.
        token = (token or "").removeprefix("\ufeff").strip()
        self.metadata = (("authorization", f"Bearer {token}"),) if token else ()

    def channel(self) -> grpc.Channel:
        if self.credentials:
            return grpc.secure_channel(self.target, self.credentials, self.options)
        return grpc.insecure_channel(self.target, self.options)

    def async_channel(self) -> grpc.aio.Channel:
        if self.credentials:
            return grpc.aio.secure_channel(self.target, self.credentials, self.options)
        return grpc.aio.insecure_channel(self.target, self.options)
