"""Both ways into LiteLLM, through a real proxy."""

import pytest
from chats import APIS, CLEAN, FLAWED, GOOD, ask, check, chunks, request
from gateways import HTTP, litellm
from upstream import PATHS, REASONING

RESPONSES = "gateway_responses_total"
each_api = pytest.mark.parametrize("api", APIS)
each_shape = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])


@pytest.fixture(scope="module")
def generic(server, upstream):
    with litellm("generic", upstream.port, server) as url:
        yield url


@pytest.fixture(scope="module")
def streaming(server, upstream):
    with litellm("streaming", upstream.port, server) as url:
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
