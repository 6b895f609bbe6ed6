"""What a client sees when spanwatch is killed in the middle of its answer, and afterwards."""

import json

import httpx
import pytest
from chats import FLAWED, chunks, request
from gateways import HTTP, envoy, litellm, spanwatch
from processes import TINY_MODELS

# It settles nothing before the answer's end, so text is being held when the server dies.
MODEL = "--model", TINY_MODELS / "xlm-roberta"
ANSWER = FLAWED + " Goodbye."


def text_across_a_kill(server, upstream, url, **extra):
    """None if the response is cut."""
    script = upstream.plays(chunks(ANSWER), pause_at=b"Goodbye")
    options = {"json": request("completions") | {"stream": True} | extra, "timeout": 30}
    options["headers"] = {"authorization": "Bearer sk-test"}
    with HTTP.stream("POST", f"{url}/v1/chat/completions", **options) as response:
        if server.process.popen.poll() is None:
            server.process.until(lambda: server.metric("streams_open") == 1)
            server.process.popen.kill()
            server.process.popen.wait()
        script.resume.set()
        try:
            lines = [line[6:] for line in response.iter_lines() if line.startswith("data: {")]
        except httpx.RemoteProtocolError:
            return None
    return "".join(json.loads(line)["choices"][0]["delta"].get("content", "") for line in lines)


@pytest.mark.parametrize(
    "name, mode, route, text",
    [
        ("observe", "STREAMED", "", ANSWER),
        ("duplex", "STREAMED", "", ANSWER),
        ("duplex", "FULL_DUPLEX_STREAMED", "", None),
        ("duplex", "FULL_DUPLEX_STREAMED", "/enforce", None),
    ],
)
def test_envoy(upstream, name, mode, route, text):
    def edit(config):
        return config.replace("FULL_DUPLEX_STREAMED", mode)

    with spanwatch(*MODEL) as server, envoy(name, upstream.port, server.grpc_port, edit) as url:
        assert text_across_a_kill(server, upstream, url + route) == text
        assert text_across_a_kill(server, upstream, url + route) == ANSWER


@pytest.mark.parametrize("name, guardrail", [("generic", "observe"), ("streaming", "enforce")])
def test_litellm_fails_open(upstream, name, guardrail):
    with spanwatch(*MODEL) as server, litellm(name, upstream.port, server) as url:
        for _ in range(2):
            assert text_across_a_kill(server, upstream, url, guardrails=[guardrail]) == ANSWER
