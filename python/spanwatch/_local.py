"""A private server, for a notebook or a test."""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import time
import weakref
from pathlib import Path

from . import _wire
from ._client import Client
from ._connection import File
from ._types import Error

# The server is stopped once its standard input closes, as it does however Python ends.
SUPERVISED = 'exec 3<&0; (read -r _ <&3; kill -KILL 0) & exec "$@"'
HEALTH_CHECK = "/grpc.health.v1.Health/Check"
# A HealthCheckResponse with the status SERVING.
SERVING = b"\x08\x01"


def local(config: File | None = None, **settings: str | float | bool | File) -> Client:
    """Starts a server, and gives its client once the model has loaded. Closing that stops both.

    `config` is a settings file, and `settings` are keys over it, such as `dtype="int8"`. The server
    listens on a Unix socket that only this user can reach, and ignores `SPANWATCH_*` variables.
    """
    return LocalClient(config, settings)


class LocalClient(Client):
    def __init__(self, config: File | None, settings: dict[str, str | float | bool | File]) -> None:
        command = [*program(), "serve", *(["--config", os.fspath(config)] if config else [])]
        folder = Path(tempfile.mkdtemp(prefix="spanwatch-"))
        address, log = f"unix:{folder}/grpc", folder / "log"
        private = {"http_listen": f"unix:{folder}/http", "admin_listen": "off", "log_level": "warn"}
        with log.open("wb") as stderr:
            # In a session of its own, it outlives the interrupt that stops a notebook's cell.
            server = subprocess.Popen(
                ["/bin/sh", "-c", SUPERVISED, "spanwatch", *command],
                stdin=subprocess.PIPE,
                stderr=stderr,
                env=environment(private | settings | {"listen": address}),
                start_new_session=True,
            )
        self._stop = weakref.finalize(self, stop, server, folder, os.getpid())
        super().__init__(address)
        try:
            while not self._is_ready():
                if server.poll() is not None:
                    cause = log.read_text(errors="replace").strip()
                    raise Error("UNAVAILABLE", f"the server did not start: {cause}")
                time.sleep(0.05)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        super().close()
        self._stop()

    def _is_ready(self) -> bool:
        try:
            with _wire.errors():
                return bool(self._channel.unary_unary(HEALTH_CHECK)(b"") == SERVING)
        except Error as error:
            if error.code != "UNAVAILABLE":
                raise
            return False


def program() -> list[str]:
    if importlib.util.find_spec("spanwatch_server"):
        return [sys.executable, "-m", "spanwatch_server"]
    if path := shutil.which("spanwatch"):
        return [path]
    raise Error("UNAVAILABLE", "there is no server here; install the wheel spanwatch")


def environment(settings: dict[str, str | float | bool | File]) -> dict[str, str]:
    inherited = {
        key: value for key, value in os.environ.items() if not key.startswith("SPANWATCH_")
    }
    return inherited | {
        f"SPANWATCH_{key.upper()}": str(value).lower() if isinstance(value, bool) else str(value)
        for key, value in settings.items()
    }


def stop(server: subprocess.Popen[bytes], folder: Path, owner: int) -> None:
    # A forked child ends without taking its parent's server along.
    if os.getpid() == owner:
        server.kill()
        server.communicate()
        shutil.rmtree(folder, ignore_errors=True)
