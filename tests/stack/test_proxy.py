"""What the proxy passes through, and what it leaves behind."""

import json
import os
import resource
import socket
import subprocess
from contextlib import ExitStack

import httpx
import pytest
from chats import CLEAN, FLAWED, GOOD, ask, chunks, request
from gateways import HTTP, spanwatch
from processes import BINARY, free_port, tiny_incremental_model
from upstream import PATHS

RESPONSES = "gateway_responses_total"
ENFORCE = {"x-spanwatch-route": "enforce"}
STREAMED = request("completions") | {"stream": True}


def connect(url):
    return socket.create_connection(("127.0.0.1", httpx.URL(url).port), timeout=30)


@pytest.mark.parametrize("status", [200, 307, 429])
@pytest.mark.parametrize(
    "method, body", [("GET", ""), ("POST", "é" * 3_000_000)], ids=["GET", "POST"]
)
def test_other_paths_keys_and_statuses_pass_through(server, upstream, method, body, status):
    path = f"/v1/files/a%2Fb?status={status}"
    keys = {"authorization": "Bearer sk-1", "x-api-key": "k", "anthropic-beta": "b"}
    hops = ENFORCE | {"connection": "x-hop", "x-hop": "1", "host": "other.test"}
    response = HTTP.request(method, server.proxy_url + path, content=body, headers=keys | hops)
    seen = response.json()
    assert (response.status_code, response.headers["retry-after"]) == (status, "7")
    assert (seen["method"], seen["path"], seen["body"]) == (method, path, body)
    assert keys.items() <= seen["headers"].items()
    assert hops.keys() & seen["headers"].keys() == {"host"}
    assert f"http://{seen['headers']['host']}" == upstream.url


def test_a_request_that_names_another_host_still_goes_to_the_upstream(server):
    with socket.create_server(("127.0.0.1", 0)) as other, connect(server.proxy_url) as client:
        address = f"127.0.0.1:{other.getsockname()[1]}"
        client.sendall(
            f"GET http://{address}/a HTTP/1.1\r\nhost: {address}\r\nconnection: close\r\n\r\n".encode()
        )
        assert b'"path": "/a"' in client.makefile("rb").read()
        other.setblocking(False)
        with pytest.raises(BlockingIOError):
            other.accept()


@pytest.mark.parametrize("headers, result", [({}, "flagged"), (ENFORCE, "blocked")])
def test_a_response_is_logged_under_its_id(server, upstream, headers, result):
    script = upstream.plays(chunks(FLAWED))
    with server.counts(RESPONSES, via="proxy", result=result):
        response = HTTP.post(
            server.proxy_url + PATHS["completions"], json=STREAMED, headers=headers
        )
    assert script.requests == [response.request.content]
    assert (response.content == script.sent) == (result == "flagged")
    assert server.verdicts(response.headers["x-spanwatch-request-id"])[0]["spans"] == "40..44"


@pytest.mark.parametrize("headers", [{}, ENFORCE])
def test_a_client_that_leaves_cancels_the_upstream(server, upstream, headers):
    url = server.proxy_url + PATHS["completions"]
    paused = upstream.plays(chunks(CLEAN), pause_at=b"Mondays")
    with server.counts(RESPONSES, result="cancelled"):
        with HTTP.stream("POST", url, json=STREAMED, headers=headers) as response:
            assert any("seats" in line for line in response.iter_lines())
    thinking = upstream.plays(chunks(CLEAN), seconds_to_think=600)
    with server.counts(RESPONSES, result="cancelled"), pytest.raises(httpx.ReadTimeout):
        HTTP.post(url, json=STREAMED, headers=headers, timeout=0.5)
    server.process.until(lambda: paused.open_requests + thinking.open_requests == 0, seconds=20)
    server.process.until(lambda: server.metric("cache_used_bytes") == 0, seconds=40)


@pytest.mark.parametrize("headers", [{}, ENFORCE])
def test_an_upstream_that_breaks_off_breaks_the_clients_connection(server, upstream, headers):
    upstream.plays(
        chunks(FLAWED), hang_up_at=b'". It"' if headers else b"Mondays", seconds_apart=0.005
    )
    with server.counts("gateway_unchecked_total", reason="upstream"):
        with pytest.raises(httpx.RemoteProtocolError):
            HTTP.post(server.proxy_url + PATHS["completions"], json=STREAMED, headers=headers)


def test_the_policy_flag_is_all_that_enforcing_takes(upstream):
    upstream.plays(chunks(FLAWED))
    with spanwatch("--policy", "Enforce", upstream=f"{upstream.url}/v1") as server:
        assert [ask(server.proxy_url, api, True).texts for api in PATHS] == [[GOOD]] * 3


def test_bad_set_ups_name_their_cause(tmp_path):
    for flags, cause in [([], "--upstream"), (["--upstream", "localhost:8000"], "http://")]:
        failed = subprocess.run(
            [BINARY, "proxy", *flags], capture_output=True, text=True, timeout=60
        )
        assert failed.returncode == 1 and cause in failed.stderr
    (tmp_path / "token").write_text("clients-of-the-proxy-lack-this")
    model, settings = tiny_incremental_model(tmp_path), f'token_file = "{tmp_path}/token"'
    with spanwatch(
        "--model", model, settings=settings, upstream=f"http://127.0.0.1:{free_port()}"
    ) as server:
        url = server.proxy_url + PATHS["completions"]
        with server.counts("gateway_unchecked_total", reason="upstream"):
            down = HTTP.post(url + "?key=secret", json=STREAMED)
        assert down.status_code == 502 and "refused" in down.json()["error"]["message"]
        assert "secret" not in down.text + server.process.log()
        assert HTTP.post(url, json=STREAMED, headers={"x-spanwatch-route": "no"}).status_code == 400


def test_a_thousand_slow_or_vanished_clients_leave_nothing_behind(upstream, tmp_path):
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    settings = "idle_timeout_seconds = 3\nmax_streams = 1000\nmax_queue_seconds = 600"
    model = tiny_incremental_model(tmp_path)
    with (
        spanwatch("--model", model, settings=settings, upstream=upstream.url) as server,
        ExitStack() as stack,
    ):

        def open_files():
            return len(os.listdir(f"/proc/{server.process.popen.pid}/fd"))

        before, body = open_files(), json.dumps(STREAMED).encode()
        head = "POST /v1/chat/completions HTTP/1.1\r\nhost: a\r\nx-spanwatch-route: enforce\r\n"
        whole = f"{head}content-length: {len(body)}\r\n\r\n".encode() + body
        upstream.plays(chunks(CLEAN), pause_at=b"Mondays")
        # A quarter each: silent, stalled in the body, gone at once, and gone in the answer.
        clients = [stack.enter_context(connect(server.proxy_url)) for _ in range(1000)]
        for number, client in enumerate(clients):
            client.sendall([b"", whole[:-9], whole, whole][number % 4])
        for client in clients[2::4]:
            client.close()
        for client in clients[3::4]:
            client.recv(1)
            client.close()
        server.process.until(
            lambda: open_files() <= before + 2 and upstream.script.open_requests == 0
        )
        server.process.until(
            lambda: server.metric("streams_open") + server.metric("cache_used_bytes") == 0
        )

        # Every permit is back if this many bodies can be awaited at once.
        refused = server.metric("gateway_unchecked_total", reason="overload")
        clients = [stack.enter_context(connect(server.proxy_url)) for _ in range(999)]
        for client in clients:
            client.sendall(whole[:-9])
        upstream.plays(["Yes."])
        ask(server.proxy_url, "completions", True)
        server.process.until(lambda: open_files() <= before + 3)
        assert server.metric("gateway_unchecked_total", reason="overload") == refused


def test_a_client_that_reads_nothing_is_dropped(upstream, tmp_path):
    upstream.plays(["Yes."], rewrite=lambda events: [b":" + b" " * 2**20 + b"\n\n"] * 64 + events)
    model, settings = tiny_incremental_model(tmp_path), "idle_timeout_seconds = 1"
    with spanwatch("--model", model, settings=settings, upstream=upstream.url) as server:
        with server.counts(RESPONSES, result="cancelled"):
            client = connect(server.proxy_url)
            body = json.dumps(STREAMED)
            client.sendall(
                f"POST /v1/responses HTTP/1.1\r\nhost: a\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode()
            )
        with client:
            server.process.until(
                lambda: upstream.script.open_requests + server.metric("cache_used_bytes") == 0
            )
