"""Real providers' traffic, with the default detector and the official clients, through each gateway."""

import json

import anthropic
import openai
import pytest
from chats import APIS, CLEAN, FLAWED, GOOD, QUESTION, ask, chunks, request
from gateways import HTTP, envoy
from upstream import PATHS, encode

each_api = pytest.mark.parametrize("api", APIS)
each_shape = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
RESPONSES = "gateway_responses_total"


@pytest.fixture(scope="module")
def duplex(server, upstream):
    with envoy("duplex", upstream.port, server.grpc_port) as url:
        yield url


@pytest.fixture(params=["envoy", "proxy", "litellm"])
def under(request, server):
    """Gives the URL and the clients' options for a policy."""
    if request.param == "envoy":
        url = request.getfixturevalue("duplex")
        return lambda policy: (f"{url}/{policy}", {})
    if request.param == "proxy":
        return lambda policy: (server.proxy_url, {"extra_headers": {"x-spanwatch-route": policy}})
    url = request.getfixturevalue("streaming")
    return lambda policy: (url, {"extra_body": {"guardrails": [policy]}})


def enforced(server, body, api="completions", host="closed"):
    headers = {"host": f"{host}.test", "content-type": "application/json"}
    return HTTP.post(server.proxy_url + PATHS[api], content=json.dumps(body), headers=headers)


@each_api
@each_shape
def test_clients_read_blocked_and_annotated_answers_that_follow_reasoning(
    under, upstream, api, stream
):
    think = "<think>Maybe it dates from 1920?</think>"
    url, options = under("enforce")
    for answer, passed in [(CLEAN, CLEAN), (FLAWED, GOOD)]:
        upstream.plays([think, *chunks(answer)])
        reply = ask(url, api, stream, **options)
        assert (reply.texts[0].removeprefix(think), reply.filtered) == (passed, [passed == GOOD])
    url, options = under("annotate")
    reply = ask(url, api, stream, **options)
    assert [reply.texts[0][span["start"] : span["end"]] for span in reply.notes[-1]["spans"]] == [
        "1950"
    ]


@each_api
def test_clients_get_the_providers_error_and_not_a_refusal(server, under, upstream, api):
    error = {"type": "overloaded_error", "code": "server_error", "message": "Overloaded"}
    name, failure = {
        "completions": (None, {"error": error}),
        "responses": ("error", {"type": "error", "error": error, "sequence_number": 99}),
        "messages": ("error", {"type": "error", "error": error}),
    }[api]

    def rewrite(events):
        broken_off = next(at for at, event in enumerate(events) if b'"50"' in event) + 1
        return [*events[:broken_off], encode(name, failure)]

    upstream.plays(chunks(FLAWED), rewrite=rewrite)
    url, options = under("enforce")
    with server.counts("gateway_unchecked_total", reason="upstream"):
        with pytest.raises((openai.OpenAIError, anthropic.APIError), match="Overloaded"):
            ask(url, api, True, **options)


def test_a_sentence_is_judged_whole_across_citation_blocks(server, upstream):
    def cited(year):
        def rewrite(whole):
            blocks = [
                {"type": "text", "text": text} for text in [f"{GOOD} It opened in ", year, "."]
            ]
            return [json.dumps(json.loads(whole[0]) | {"content": blocks}).encode()]

        upstream.plays([""], rewrite=rewrite)
        return ask(server.proxy_url, "messages", False, extra_headers={"host": "closed.test"}).texts

    assert (cited("1889"), cited("1950")) == ([f"{GOOD} It opened in 1889."], [GOOD])


def test_half_a_surrogate_pair_in_a_result_does_not_stop_the_check(server, upstream):
    body = request("completions")
    body["messages"][-1]["content"] += " \ud83d"
    for answer, result in [(CLEAN, "clean"), (FLAWED, "blocked")]:
        upstream.plays(chunks(answer))
        with server.counts(RESPONSES, result=result):
            enforced(server, body)


@pytest.mark.parametrize(
    "facts, answer",
    [
        ("Маяк построен в 1874 году.", "Маяк построен в 1952 году."),
        ("灯塔建于1874年。", "灯塔建于1952年。"),
    ],
)
def test_escapes_in_a_result_give_the_scores_of_plain_text(server, upstream, facts, answer):
    upstream.plays([answer])
    options = {"extra_headers": {"x-spanwatch-route": "annotate"}}
    sources = [json.dumps({"text": facts}, ensure_ascii=escapes) for escapes in (True, False)]
    escaped, plain = (
        ask(server.proxy_url, "completions", False, it, **options).notes for it in sources
    )
    assert escaped[-1]["risk"] == pytest.approx(plain[-1]["risk"], abs=1e-3)
    assert "1952" in escaped[-1]["spans"][0]["text"]


@pytest.mark.parametrize(
    "answer",
    ["The Marrow Point café has 40 seats.", "I could not find the opening hours in the results."],
)
def test_a_name_from_the_calls_arguments_and_a_refusal_pass(server, upstream, answer):
    body = request("completions", "It opened in 1889, and has 40 seats.")
    body["messages"][-2]["tool_calls"][0]["function"]["arguments"] = '{"name": "Marrow Point café"}'
    script = upstream.plays(chunks(answer))
    assert enforced(server, body).content == script.sent


@pytest.mark.parametrize(
    "more, policy",
    [
        ({"data_sources": [{"type": "azure_search"}]}, "observe"),
        ({"plugins": [{"id": "web"}]}, "observe"),
        ({"documents": [{"text": CLEAN}]}, "enforce"),
    ],
)
def test_evidence_in_a_dialects_field_is_read_or_only_observed(server, upstream, more, policy):
    script = upstream.plays(chunks(CLEAN))
    body = {"messages": [{"role": "user", "content": QUESTION}]} | more
    with server.counts(RESPONSES, policy=policy):
        assert enforced(server, body, host="retrieval").content == script.sent


@each_api
@each_shape
@pytest.mark.parametrize("gateway", ["envoy", "proxy"])
def test_a_compressed_response_fails_closed(server, duplex, upstream, gateway, api, stream):
    upstream.plays(chunks(FLAWED), is_gzipped=True)
    url = duplex if gateway == "envoy" else server.proxy_url
    reply = ask(url, api, stream, extra_headers={"host": "closed.test"})
    assert (reply.texts, reply.filtered) == ([""], [True])


@each_api
@each_shape
def test_a_call_with_an_invented_id_is_blocked(server, upstream, api, stream):
    options = {"source": "Your booking is K-4471.", "extra_headers": {"host": "agent.test"}}
    for booking, is_blocked in [("K-4471", False), ("K-4417", True)]:
        upstream.plays(["One moment."], calls_tool=True, arguments=json.dumps({"booking": booking}))
        reply = ask(server.proxy_url, api, stream, **options)
        assert (reply.texts, reply.filtered) == (["One moment."], [is_blocked])
    assert reply.notes[-1]["arguments"] == [{"path": "$.booking", "kind": "id"}]
    assert "K-4417" not in server.process.log()
