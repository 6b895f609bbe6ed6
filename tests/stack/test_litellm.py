"""Both ways into LiteLLM, through a real proxy."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import pytest
import yaml
from chats import APIS, CLEAN, FLAWED, GOOD, SOURCE, ask, check, chunks, request
from gateways import HTTP, litellm, spanwatch
from processes import ROOT, certificate, tiny_incremental_model
from upstream import PATHS, REASONING

RESPONSES = "gateway_responses_total"
each_api = pytest.mark.parametrize("api", APIS)
each_shape = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])


@pytest.fixture(scope="module")
def generic(server, upstream):
    with litellm("generic", upstream.port, server) as url:
        yield url


def under(guardrail):
    return {"extra_body": {"guardrails": [guardrail]}}


def raw_text(url, api, stream, guardrail):
    body = request(api) | {"stream": stream, "guardrails": [guardrail]}
    return HTTP.post(url + PATHS[api], json=body, headers={"authorization": "Bearer sk-test"}).text


def test_generic_observe_logs_the_spans_of_check(server, generic, upstream):
    """All at once, since each verdict waits for the text to stop growing."""
    upstream.plays(chunks(FLAWED))
    replies = [
        ask(generic, api, stream, **under("observe")) for api in APIS for stream in (True, False)
    ]
    spans = [[each["spans"] for each in server.verdicts(reply.request_id)] for reply in replies]
    assert all(reply.texts == [FLAWED] for reply in replies)
    # LiteLLM puts the reasoning before the text of a Responses stream.
    shift = len(REASONING)
    assert spans.pop(2)[0].endswith(f"{40 + shift}..{44 + shift}")
    assert spans == [["40..44"]] * 5


def test_generic_observe_reads_the_prompt_once_and_loses_no_chunk(server, generic, upstream):
    answer = FLAWED + " The café has 40 seats in all."
    before = server.metric("model_tokens_total")
    check(server, answer)
    once = server.metric("model_tokens_total") - before
    assert len(upstream.plays(chunks(answer), seconds_apart=0.02).answers[0]) >= 23
    reply = ask(generic, "completions", True, **under("observe"))
    assert (reply.texts, len(server.verdicts(reply.request_id))) == ([answer], 1)
    assert server.metric("model_tokens_total") - before == 2 * once


@each_api
@each_shape
def test_generic_enforce_withholds_a_flagged_answer_whole(server, generic, upstream, api, stream):
    upstream.plays(chunks(CLEAN))
    assert ask(generic, api, stream, **under("enforce")).texts == [CLEAN]
    upstream.plays(chunks(FLAWED))
    with server.counts(RESPONSES, via="litellm", result="blocked"):
        text = raw_text(generic, api, stream, "enforce")
    assert "could not be confirmed" in text and "seats" not in text


def test_a_response_whose_prompt_is_unknown_is_unchecked(server):
    body = {"input_type": "response", "litellm_call_id": "never seen", "texts": [FLAWED]}
    with server.counts("gateway_unchecked_total", via="litellm", reason="request"):
        for _ in range(2):
            reply = HTTP.post(f"{server.url}/beta/litellm_basic_guardrail_api", json=body)
    assert reply.json() == {"action": "NONE"}


@each_api
@each_shape
def test_the_class_carries_out_each_policy(server, streaming, upstream, api, stream):
    upstream.plays(chunks(FLAWED), calls_tool=True)
    reply = ask(streaming, api, stream, **under("observe"))
    assert (reply.texts, server.verdicts(reply.request_id)[0]["spans"]) == ([FLAWED], "40..44")

    reply = ask(streaming, api, stream, **under("annotate"))
    assert (reply.texts, [span["text"] for span in reply.notes[-1]["spans"]]) == (
        [FLAWED],
        ["1950"],
    )

    reply = ask(streaming, api, stream, **under("enforce"))
    assert (reply.texts, reply.filtered) == ([GOOD], [True])
    assert "Mondays" not in raw_text(streaming, api, stream, "enforce")

    upstream.plays(chunks(CLEAN), calls_tool=True)
    reply = ask(streaming, api, stream, **under("enforce"))
    assert (reply.texts, reply.filtered) == ([CLEAN], [False])


@each_api
def test_the_class_releases_a_sentence_before_the_answer_ends(server, streaming, upstream, api):
    upstream.plays(chunks(CLEAN), pause_at=b"Mondays")
    body = request(api) | {"stream": True, "guardrails": ["enforce"]}
    options = {"json": body, "headers": {"authorization": "Bearer sk-test"}, "timeout": 20}
    with server.counts(RESPONSES, result="cancelled"):
        with HTTP.stream("POST", streaming + PATHS[api], **options) as response:
            assert any("seats" in line for line in response.iter_lines())


@each_api
def test_the_class_reads_events_split_at_every_byte_after_a_long_request(streaming, upstream, api):
    def rewrite(events):
        return [bytes([byte]) for byte in b": hi\n".join(events).replace(b"\n", b"\r\n")]

    upstream.plays(chunks(FLAWED), rewrite=rewrite)
    tool = {"name": "f", "description": "x" * 1_200_000}
    tool = {
        "completions": {"type": "function", "function": tool},
        "responses": {"type": "function", **tool},
        "messages": {"input_schema": {"type": "object"}, **tool},
    }[api]
    assert ask(streaming, api, True, tools=[tool], **under("enforce")).texts == [GOOD]


@pytest.mark.parametrize("way", ["generic", "streaming"])
def test_the_prompt_is_encoded_while_the_llm_thinks(server, upstream, way, request):
    script = upstream.plays(chunks(CLEAN), pause_at=b"{")
    url = request.getfixturevalue(way)
    with ThreadPoolExecutor() as pool:
        before = server.metric("model_tokens_total", purpose="prompt")
        reply = pool.submit(ask, url, "completions", False, f"{SOURCE} ({way})", **under("enforce"))
        server.process.until(lambda: server.metric("model_tokens_total", purpose="prompt") > before)
        script.resume.set()
        assert reply.result().texts == [CLEAN]


def test_the_class_speaks_tls_with_a_token_and_fails_closed(upstream, tmp_path):
    (cert, key), token = certificate(tmp_path), tmp_path / "token"
    token.write_text("a-token-for-the-guardrail")
    settings = f'tls_cert = "{cert}"\ntls_key = "{key}"\ntoken_file = "{token}"'
    settings += f'\nclient_ca = "{cert}"'
    config = yaml.safe_load((ROOT / "deploy/litellm/streaming.yaml").read_text())
    for guardrail in config["guardrails"]:
        guardrail["litellm_params"] |= {"tls_ca": str(cert), "fail_closed": True}
        guardrail["litellm_params"] |= {"tls_cert": str(cert), "tls_key": str(key)}
        # The class's other name, through a file beside the configuration.
        guardrail["litellm_params"]["guardrail"] = "spanwatch_guardrail.Spanwatch"
    config["guardrails"][1]["litellm_params"]["api_key"] = token.read_text()
    (tmp_path / "config.yaml").write_text(yaml.dump(config))
    shutil.copy(ROOT / "deploy/litellm/spanwatch_guardrail.py", tmp_path)

    def assert_refused(guardrail):
        for api, stream in product(APIS, [True, False]):
            text = raw_text(url, api, stream, guardrail)
            assert "could not check" in text and "seats" not in text, (api, stream)

    upstream.plays(chunks(CLEAN))
    with spanwatch("--model", tiny_incremental_model(tmp_path), settings=settings) as server:
        with litellm("streaming", upstream.port, server, tmp_path / "config.yaml") as url:
            assert ask(url, "completions", True, **under("annotate")).notes[-1]["done"]
            assert_refused("enforce")
            server.process.popen.kill()
            assert_refused("annotate")
