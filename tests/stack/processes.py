"""Real programs on loopback, for the length of a test."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
BINARY = Path(os.environ.get("TEST_BINARY", ROOT / "target/debug/spanwatch"))
LIBTORCH = Path(os.environ.get("LIBTORCH", ROOT / ".deps/libtorch/torch"))
TINY_MODELS = ROOT / "tests/fixtures/tiny"


@dataclass
class Process:
    popen: subprocess.Popen
    log_path: Path

    def log(self):
        return self.log_path.read_text(errors="replace")

    def until(self, is_reached, seconds=120):
        """Returns the first true result of `is_reached`, and shows the log if none comes."""
        deadline = time.monotonic() + seconds
        while not (result := is_reached()):
            assert self.popen.poll() is None and time.monotonic() < deadline, self.log()[-8000:]
            time.sleep(0.05)
        return result


@contextmanager
def running(command, **options):
    with tempfile.NamedTemporaryFile() as log:
        popen = subprocess.Popen([str(part) for part in command], stdout=log, stderr=log, **options)
        try:
            yield Process(popen, Path(log.name))
        finally:
            popen.kill()
            popen.wait()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def status(url, context=None):
    """The HTTP status of a GET, or None if nothing answers."""
    handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    try:
        with urllib.request.build_opener(*handlers).open(url, timeout=5) as response:
            return response.status
    except urllib.error.HTTPError as error:
        return error.code
    except OSError:
        return None


def certificate(folder):
    """Writes a self-signed one for 127.0.0.1, and returns it with its key."""
    cert, key = folder / "cert.pem", folder / "key.pem"
    new = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    more = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    subprocess.run([*new, *more, "-keyout", key, "-out", cert], check=True, capture_output=True)
    return cert, key


def tiny_incremental_model(parent, **manifest):
    """Writes a tiny model with the default one's layout, and returns its folder."""
    folder = shutil.copytree(TINY_MODELS / "xlm-roberta", parent / "tiny")
    default = json.loads((ROOT / "detectors/multilingual-base/spanwatch.json").read_text())
    manifest = {"format": 1, "incremental": default["incremental"], **manifest}
    (folder / "spanwatch.json").write_text(json.dumps(manifest))
    return folder
