"""A load whose download fails changes nothing, and leaves nothing that would spoil the next."""

import json
import os
import shutil
import socket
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


@pytest.mark.parametrize("file", ["config.json", "model.safetensors"])
def test_an_error_page_is_not_stored_as_the_file(hub, tmp_path, file):
    hub.forbidden = file
    with serving(hub, tmp_path) as server:
        assert_fails_then_loads(server, "error page", lambda: setattr(hub, "forbidden", None))


def fetch(url, home, model, **variables):
    variables |= {"HF_ENDPOINT": url, "HOME": str(home), "NO_PROXY": "127.0.0.1"}
    command = [BINARY, "fetch", "--model", model]
    return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=60)


def test_a_hub_that_never_answers_is_an_error(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        failed = fetch(f"http://127.0.0.1:{silent.getsockname()[1]}", tmp_path, "acme/judge")
    assert failed.returncode == 1 and "has sent nothing" in failed.stderr


def test_a_mistyped_revision_is_named(hub, tmp_path):
    assert "no revision mistyped" in fetch(hub.url, tmp_path, f"acme/{NEW.name}@mistyped").stderr


def test_variables_and_ids_are_read_as_in_hugging_faces_tools(hub, tmp_path):
    adapter = shutil.copytree(TINY_MODELS / "modernbert-lora", tmp_path / "adapter")
    config = json.loads((adapter / "adapter_config.json").read_text())
    config["base_model_name_or_path"] = "modernbert"
    (adapter / "adapter_config.json").write_text(json.dumps(config))
    fetched = fetch(hub.url, tmp_path, adapter, HF_HOME="~/models", HF_TOKEN="hf_1\n")
    assert fetched.returncode == 0, fetched.stderr
    assert hub.tokens == {"Bearer hf_1"} and (tmp_path / "models/hub/models--modernbert").is_dir()


def test_a_full_disk(hub, tmp_path):
    disk_bytes, free_bytes = 4 << 20, (NEW / "model.safetensors").stat().st_size // 2
    sandbox = ["bwrap", "--die-with-parent", "--dev-bind", "/", "/"]
    with serving(hub, tmp_path, [*sandbox, "--size", disk_bytes, "--tmpfs", tmp_path]) as server:
        filler = Path(f"/proc/{container.entrypoint_pid(server)}/root{tmp_path}/filler")
        filler.write_bytes(bytes(disk_bytes - free_bytes))
        assert_fails_then_loads(server, "No space left on device", filler.unlink)
