"""A spanwatch server on loopback, and `spanwatch bench` against it."""

import json
import os
import re
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Figures = dict[str, Any]


@dataclass
class Server:
    binary: str
    address: str
    http_address: str
    pid: int

    def output(self, **options: object) -> list[Figures]:
        command = [self.binary, "bench", "--json", "--server", self.address]
        for name, value in options.items():
            command += ["--" + name.replace("_", "-"), *([] if value is True else [str(value)])]
        return [json.loads(line) for line in subprocess.check_output(command).splitlines()]

    def model_tokens(self) -> dict[str, int]:
        """By purpose, since the server started."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        page = opener.open(f"http://{self.http_address}/metrics").read().decode()
        counts = re.findall(r'model_tokens_total\{purpose="(\w+)"\} (\d+)', page)
        return {purpose: int(count) for purpose, count in counts}

    def bench(self, **options: object) -> Figures:
        """The command's figures, and the server's peak memory during it."""
        process = Path(f"/proc/{self.pid}")
        (process / "clear_refs").write_text("5")
        [figures] = self.output(**options)
        peak = re.findall(r"VmHWM:\s+(\d+)", (process / "status").read_text())[0]
        return figures | {"peak_mib": int(peak) >> 10}


@contextmanager
def serve(binary: str, **settings: object) -> Iterator[Server]:
    settings |= {"listen": "127.0.0.1:0", "http_listen": "127.0.0.1:0", "admin_listen": "off"}
    variables = {f"SPANWATCH_{key.upper()}": str(value) for key, value in settings.items()}
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen([binary, "serve"], stderr=log, env=os.environ | variables) as process,
    ):
        try:
            while "INFO ready" not in (text := Path(log.name).read_text()):
                if process.poll() is not None:
                    raise SystemExit(text)
                time.sleep(0.1)
            grpc, http = re.findall(r"grpc=(\S+) http=(\S+)", text)[0]
            yield Server(binary, grpc, http, process.pid)
        finally:
            process.kill()
