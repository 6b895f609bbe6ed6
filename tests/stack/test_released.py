"""What users kept from the first release works unchanged."""

import os
import subprocess
import sys

import pytest
from chats import APIS, CLEAN, FLAWED, GOOD, ask, chunks
from gateways import HTTP, Spanwatch, litellm
from processes import BINARY, ROOT, free_port, running, status

RELEASED = ROOT / "tests/fixtures/released"


@pytest.fixture(scope="module")
def released():
    """A server with the released settings file and adapter."""
    port, http, config = free_port(), f"127.0.0.1:{free_port()}", RELEASED / "spanwatch.toml"
    listeners = f"--listen=127.0.0.1:{port}", f"--http-listen={http}"
    with running([BINARY, "serve", "--config", config, *listeners], cwd=ROOT) as process:
        process.until(lambda: status(f"http://{http}/readyz") == 200)
        yield Spanwatch(process, port, f"http://{http}", None, "off", config)


def test_the_settings_file_loads_the_adapter(released):
    report = released.check(context=["It opened in 1931."], answer="It opened in 1947.")
    assert (report["model"], [span["text"] for span in report["spans"]]) == ("general", ["1947"])
    assert "spanwatch_config_applied 1" in HTTP.get(f"{released.url}/metrics").text


@pytest.mark.parametrize("path", [[], [ROOT / "python"]], ids=["alone", "beside the package"])
def test_the_python_example(released, path):
    """It imports its stubs as `spanwatch.v1`, which an installed package takes over."""
    variables = os.environ | {"PYTHONPATH": ":".join(map(str, [*path, ROOT / ".deps/python"]))}
    command = [sys.executable, RELEASED / "examples/client.py", f"127.0.0.1:{released.grpc_port}"]
    printed = subprocess.check_output(command, env=variables, text=True)
    assert printed.splitlines()[-1].startswith("final '1947'")


def test_litellm_with_the_guardrail_file(released, upstream):
    config = RELEASED / "deploy/litellm/streaming.yaml"
    with litellm(None, upstream.port, released, config) as url:
        for api in APIS:
            for answer, passed in [(CLEAN, CLEAN), (FLAWED, GOOD)]:
                upstream.plays(chunks(answer))
                reply = ask(url, api, True, extra_body={"guardrails": ["enforce"]})
                assert reply.texts == [passed], api


def test_litellm_with_the_generic_api(released, upstream):
    upstream.plays(chunks(FLAWED))
    with litellm(None, upstream.port, released, RELEASED / "deploy/litellm/generic.yaml") as url:
        reply = ask(url, "completions", False, extra_body={"guardrails": ["observe"]})
    assert [each["spans"] for each in released.verdicts(reply.request_id)] == ["40..44"]


def test_the_guardrails_old_import_path_needs_no_install():
    program = "import spanwatch_guardrail as it; print(it.Spanwatch.__module__)"
    variables = {"PYTHONDONTWRITEBYTECODE": "1", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    command = [sys.executable, "-c", program]
    printed = subprocess.check_output(command, cwd=ROOT / "deploy/litellm", env=variables)
    assert printed == b"spanwatch.litellm\n"
