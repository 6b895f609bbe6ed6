"""Downloads retry and resume. One that fails changes nothing, and does not spoil the next."""

import json
import os
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import container
import pytest
from mock_hub import running_hub
from processes import BINARY, TINY_MODELS, free_port, running

NEW = TINY_MODELS / "xlm-roberta"
WEIGHTS = NEW / "model.safetensors"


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


@pytest.mark.parametrize("file", ["config.json", "model.safetensors"])
def test_a_cut_download(hub, tmp_path, file):
    hub.cut = file
    with serving(hub, tmp_path) as server:
        assert_fails_then_loads(server, f"fetching its {file}", lambda: setattr(hub, "cut", None))


@pytest.mark.parametrize("file", ["config.json", "model.safetensors"])
@pytest.mark.parametrize(("status", "cause"), [(403, "403 Forbidden"), (200, "error page")])
def test_an_error_page_is_not_stored_as_the_file(hub, tmp_path, file, status, cause):
    hub.forbidden, hub.forbidden_status = file, status
    with serving(hub, tmp_path) as server:
        assert_fails_then_loads(server, cause, lambda: setattr(hub, "forbidden", None))


def test_weights_with_a_wrong_bit_are_not_stored(hub, tmp_path):
    hub.damaged = WEIGHTS.name
    with serving(hub, tmp_path) as server:
        assert_fails_then_loads(server, "SHA-256", lambda: setattr(hub, "damaged", None))


def fetch(url, home, model, **variables):
    variables |= {"HF_ENDPOINT": url, "HOME": str(home), "NO_PROXY": "127.0.0.1"}
    command = [BINARY, "fetch", "--model", model]
    return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=60)


def test_a_hub_that_never_answers_is_an_error(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        failed = fetch(url, tmp_path, "acme/judge", HF_HUB_ETAG_TIMEOUT="1")
    assert failed.returncode == 1 and "has sent nothing for 1 s" in failed.stderr


def stored_weights(home):
    return [path.read_bytes() for path in home.glob(".cache/*/hub/*/snapshots/*/*.safetensors")]


def test_a_flaky_hub_is_retried_and_sends_each_byte_once(hub, tmp_path):
    hub.statuses, hub.flaky = [503, 429], WEIGHTS.name
    assert fetch(hub.url, tmp_path, f"acme/{NEW.name}").returncode == 0
    assert stored_weights(tmp_path) == [WEIGHTS.read_bytes()]
    assert hub.sent[WEIGHTS.name] == WEIGHTS.stat().st_size


@pytest.mark.parametrize("takes_ranges", [True, False])
def test_a_download_that_stalled_is_finished_by_the_next_run(hub, tmp_path, takes_ranges):
    hub.cut, hub.stalls, size = WEIGHTS.name, True, WEIGHTS.stat().st_size
    failed = fetch(hub.url, tmp_path, f"acme/{NEW.name}", HF_HUB_DOWNLOAD_TIMEOUT="1")
    assert "has sent nothing for 1 s" in failed.stderr and stored_weights(tmp_path) == []

    hub.cut, hub.sent, hub.takes_ranges = None, {}, takes_ranges
    assert fetch(hub.url, tmp_path, f"acme/{NEW.name}").returncode == 0
    assert stored_weights(tmp_path) == [WEIGHTS.read_bytes()]
    assert hub.sent == {WEIGHTS.name: size - takes_ranges * (size // 2)}


def test_processes_that_share_a_cache_download_each_file_once(hub, tmp_path):
    hub.flaky = WEIGHTS.name
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(fetch, hub.url, tmp_path, f"acme/{NEW.name}") for _ in range(4)]
    assert [run.result().returncode for run in runs] == [0] * 4
    assert hub.sent == {path.name: path.stat().st_size for path in NEW.iterdir()}


def test_a_cached_branch_serves_while_the_hub_is_down(hub, tmp_path):
    assert fetch(hub.url, tmp_path, f"acme/{NEW.name}").returncode == 0
    fetched = fetch(f"http://127.0.0.1:{free_port()}", tmp_path, f"acme/{NEW.name}")
    assert fetched.returncode == 0 and "using the cached" in fetched.stderr


def test_the_cache_is_shared_with_hugging_faces_own_client(hub, tmp_path):
    def theirs(**variables):
        program = f"""from huggingface_hub import hf_hub_download as download
print(download("acme/{NEW.name}", "{WEIGHTS.name}"), end="")"""
        variables |= {"HF_ENDPOINT": hub.url, "HOME": str(tmp_path), "NO_PROXY": "127.0.0.1"}
        return subprocess.check_output([sys.executable, "-c", program], env=variables, text=True)

    path = theirs()
    assert fetch(hub.url, tmp_path, f"acme/{NEW.name}").returncode == 0
    assert hub.sent[WEIGHTS.name] == WEIGHTS.stat().st_size

    shutil.rmtree(tmp_path / ".cache")
    assert fetch(hub.url, tmp_path, f"acme/{NEW.name}").returncode == 0
    assert theirs(HF_HUB_OFFLINE="1") == path


def test_a_mistyped_revision_or_repository_is_named(hub, tmp_path):
    assert "no such repository" in fetch(hub.url, tmp_path, "acme/private").stderr
    assert "no revision mistyped" in fetch(hub.url, tmp_path, f"acme/{NEW.name}@mistyped").stderr


def test_variables_and_ids_are_read_as_in_hugging_faces_tools(hub, tmp_path):
    adapter = shutil.copytree(TINY_MODELS / "modernbert-lora", tmp_path / "adapter")
    config = json.loads((adapter / "adapter_config.json").read_text())
    config["base_model_name_or_path"] = "modernbert"
    (adapter / "adapter_config.json").write_text(json.dumps(config))
    fetched = fetch(hub.url, tmp_path, adapter, HF_HOME="~/models", HF_TOKEN="hf_1\n")
    assert fetched.returncode == 0, fetched.stderr
    assert hub.tokens == {"Bearer hf_1"} and (tmp_path / "models/hub/models--modernbert").is_dir()
    assert hub.cdn_tokens == {None}


def test_a_full_disk(hub, tmp_path):
    disk_bytes, free_bytes = 4 << 20, WEIGHTS.stat().st_size // 2
    sandbox = ["bwrap", "--die-with-parent", "--dev-bind", "/", "/"]
    with serving(hub, tmp_path, [*sandbox, "--size", disk_bytes, "--tmpfs", tmp_path]) as server:
        filler = Path(f"/proc/{container.entrypoint_pid(server)}/root{tmp_path}/filler")
        filler.write_bytes(bytes(disk_bytes - free_bytes))
        assert_fails_then_loads(server, "No space left on device", filler.unlink)
