"""The log on a pipe that nobody reads."""

import subprocess

import httpx
from processes import BINARY, TINY_MODELS, free_port


def test_calls_go_on_while_standard_error_is_blocked_and_no_verdict_is_lost():
    address, calls = f"127.0.0.1:{free_port()}", 400
    command = [BINARY, "serve", "--model", TINY_MODELS / "xlm-roberta", "--http-listen", address]
    command += ["--listen=127.0.0.1:0", "--admin-listen=off"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert any("INFO ready" in line for line in server.stderr)
            with httpx.Client(base_url=f"http://{address}", trust_env=False) as client:
                # Their verdicts are three times what a pipe holds.
                for _ in range(calls):
                    body = {"answer": "Yes.", "request_id": "x" * 250}
                    client.post("/v1/check", json=body).raise_for_status()
        finally:
            server.terminate()
        assert server.stderr.read().count("INFO verdict") == calls
