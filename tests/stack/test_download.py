"""A load whose download fails changes nothing, and leaves nothing that would spoil the next."""

import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import container
import pytest
from mock_hub import running_hub
from processes import BINARY, TINY_MODELS, free_port, running

NEW = TINY_MODELS / "xlm-roberta"


@pytest.fixture
def hub():
    with running_hub() as hub:
        yield hub


def spanwatch(*arguments):
    return subprocess.run([BINARY, *arguments], capture_output=True, text=True, timeout=120)


def digest(*flags):
    result = spanwatch("check", "--prompt=A.", "--answer=B.", *flags)
    return json.loads(result.stdout)["model_digest"]


@contextmanager
def serving(hub, cache, sandbox=()):
    grpc, admin = (f"127.0.0.1:{free_port()}" for _ in range(2))
    listeners = [f"--listen={grpc}", f"--admin-listen={admin}", "--http-listen=127.0.0.1:0"]
    command = [*sandbox, BINARY, "serve", "--model", TINY_MODELS / "modernbert", *listeners]
    variables = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(cache), "NO_PROXY": "127.0.0.1"}
    with running(command, env=os.environ | variables) as server:
        server.until(lambda: "INFO ready" in server.log())
        server.digest = lambda: digest(f"--server={grpc}")
        server.load = lambda: spanwatch(
            "admin", "load", "modernbert", f"acme/{NEW.name}", f"--server={admin}"
        )
        yield server


def assert_fails_then_loads(server, cause, repair):
    before = server.digest()
    failed = server.load()
    assert failed.returncode == 1 and cause in failed.stderr, failed.stderr
    assert server.digest() == before

    repair()
    assert server.load().stderr == ""
    assert server.digest() == digest(f"--model={NEW}")


@pytest.mark.parametrize("file", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_cut_download(hub, tmp_path, file):
    hub.cut = file
    with serving(hub, tmp_path) as server:
        assert_fails_then_loads(server, f"fetching its {file}", lambda: setattr(hub, "cut", None))


def test_a_full_disk(hub, tmp_path):
    disk_bytes, free_bytes = 4 << 20, (NEW / "model.safetensors").stat().st_size // 2
    sandbox = ["bwrap", "--die-with-parent", "--dev-bind", "/", "/"]
    with serving(hub, tmp_path, [*sandbox, "--size", disk_bytes, "--tmpfs", tmp_path]) as server:
        filler = Path(f"/proc/{container.entrypoint_pid(server)}/root{tmp_path}/filler")
        filler.write_bytes(bytes(disk_bytes - free_bytes))
        assert_fails_then_loads(server, "No space left on device", filler.unlink)
