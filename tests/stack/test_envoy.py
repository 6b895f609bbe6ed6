"""Each policy on each API, through a real Envoy."""

import pytest
from chats import APIS, CLEAN, FLAWED, GOOD, LAST, WRONG, ask, check, chunks, request
from gateways import HTTP, envoy
from upstream import PATHS

RESPONSES, UNCHECKED = "gateway_responses_total", "gateway_unchecked_total"
each_api = pytest.mark.parametrize("api", APIS)
each_shape = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])


@pytest.fixture(scope="module")
def duplex(server, upstream):
    with envoy("duplex", upstream.port, server.grpc_port) as url:
        yield url


@pytest.fixture(scope="module")
def observer(server, upstream):
    with envoy("observe", upstream.port, server.grpc_port) as url:
        yield url


@pytest.fixture(scope="module")
def streamed(server, upstream):
    """The mode in which Envoy waits for a reply to each piece, but keeps the piece."""

    def edit(text):
        return text.replace("FULL_DUPLEX_STREAMED", "STREAMED")

    with envoy("duplex", upstream.port, server.grpc_port, edit) as url:
        yield url


@pytest.fixture(scope="module")
def both_ways(server, upstream):
    """Full duplex for requests too, as agentgateway has it."""

    def edit(text):
        return text.replace(
            "request_body_mode: STREAMED", "request_body_mode: FULL_DUPLEX_STREAMED"
        )

    with envoy("duplex", upstream.port, server.grpc_port, edit) as url:
        yield url


@pytest.fixture(scope="module")
def spans(server):
    spans = check(server, FLAWED)["spans"]
    assert [span["text"] for span in spans] == ["1950"]
    return spans


def offsets(spans):
    return ",".join(f"{span['start']}..{span['end']}" for span in spans)


def post(url, api, stream=True, body=None, **options):
    body = (body or request(api)) | {"stream": stream}
    return HTTP.post(url + PATHS[api], json=body, **options)


def on(host):
    return {"extra_headers": {"host": f"{host}.test"}}


@each_api
@each_shape
@pytest.mark.parametrize("mode", ["observer", "duplex", "streamed", "both_ways"])
def test_observe_changes_no_byte_and_logs_the_spans(
    server, upstream, spans, api, stream, mode, request
):
    script, url = upstream.plays(chunks(FLAWED), calls_tool=True), request.getfixturevalue(mode)
    with server.counts(RESPONSES, policy="observe", result="flagged"):
        response = post(url, api, stream)
    assert (response.request.content, response.content) == (*script.requests, script.sent)
    (verdict,) = server.verdicts(response.headers["x-request-id"])
    assert (verdict["spans"], verdict["answer_bytes"]) == (offsets(spans), len(FLAWED.encode()))


@each_api
@each_shape
def test_annotate_gives_the_report_of_check(duplex, upstream, spans, api, stream):
    upstream.plays(chunks(FLAWED), calls_tool=True)
    reply = ask(f"{duplex}/annotate", api, stream)
    last = reply.notes[-1]
    assert (reply.texts, last["done"], last["request_id"]) == ([FLAWED], True, reply.request_id)
    assert last["spans"] == [pytest.approx(span, abs=1e-3) for span in spans]
    assert last["index"] == (api != "completions")


@each_api
@each_shape
@pytest.mark.parametrize("cut", [chunks, lambda text: [text]], ids=["words", "one chunk"])
def test_enforce_ends_before_the_flagged_sentence(server, duplex, upstream, api, stream, cut):
    upstream.plays(cut(FLAWED), calls_tool=True)
    with server.counts(RESPONSES, policy="enforce", result="blocked"):
        reply = ask(f"{duplex}/enforce", api, stream)
    assert (reply.texts, reply.filtered) == ([GOOD], [True])
    assert server.verdicts(reply.request_id)[0]["spans"] == "40..44"
    body = post(f"{duplex}/enforce", api, stream).text
    assert not any(word in body for word in [" opened in 19", "50", "Mondays", "Atlantis"])


@each_api
@each_shape
def test_enforce_passes_a_clean_answer_byte_for_byte(server, duplex, upstream, api, stream):
    script = upstream.plays(chunks(CLEAN), calls_tool=True)
    with server.counts(RESPONSES, policy="enforce", result="clean"):
        assert post(f"{duplex}/enforce", api, stream).content == script.sent
    reply = ask(f"{duplex}/enforce", api, stream)
    assert (reply.texts, reply.filtered) == ([CLEAN], [False])


@each_api
@each_shape
def test_a_flagged_first_sentence_leaves_an_empty_answer(duplex, upstream, api, stream):
    upstream.plays(chunks(WRONG + LAST))
    reply = ask(f"{duplex}/enforce", api, stream)
    assert (reply.texts, reply.filtered) == ([""], [True])


@each_shape
def test_each_choice_is_an_answer(duplex, upstream, stream):
    upstream.plays(chunks(CLEAN), chunks(FLAWED))
    notes = ask(f"{duplex}/annotate", "completions", stream).notes
    assert {note["index"]: len(note["spans"]) for note in notes if note["done"]} == {0: 0, 1: 1}
    reply = ask(f"{duplex}/enforce", "completions", stream)
    assert (reply.texts[1], reply.filtered) == (GOOD, [stream, True])
    assert CLEAN.startswith(reply.texts[0]) and (stream or reply.texts[0] == CLEAN)


def test_choices_past_the_limit_are_unchecked(server, duplex, upstream):
    upstream.plays(*[["Yes."]] * 40)
    with server.counts(UNCHECKED):
        assert ask(f"{duplex}/annotate", "completions", True).texts == ["Yes."] * 40


def read_until(response_lines, word):
    seen = ""
    while word not in seen:
        seen += next(response_lines)
    return seen


@each_api
@pytest.mark.parametrize("pause_at, released", [(b"50", "seats"), (b"Atlantis", "Mondays")])
def test_enforce_releases_what_has_settled_while_the_upstream_pauses(
    duplex, upstream, api, pause_at, released
):
    answer = FLAWED if pause_at == b"50" else CLEAN
    # Chat Completions marks the end of its text only by the first piece of the tool call.
    pause_at = b'"finish_reason": "' if (api, released) == ("completions", "Mondays") else pause_at
    script = upstream.plays(chunks(answer), calls_tool=True, pause_at=pause_at)
    body = request(api) | {"stream": True}
    with HTTP.stream("POST", f"{duplex}/enforce{PATHS[api]}", json=body, timeout=20) as response:
        lines = response.iter_lines()
        seen = read_until(lines, released)
        script.resume.set()
        assert '" 19"' not in seen + "".join(lines)


@each_api
def test_a_block_does_not_wait_for_the_upstream(duplex, upstream, api):
    upstream.plays(chunks(FLAWED), pause_at=b"Mondays")
    assert "seats" in post(f"{duplex}/enforce", api, timeout=20).text


@each_api
def test_only_real_evidence_blocks(server, duplex, upstream, api):
    upstream.plays(chunks(FLAWED))
    with server.counts(RESPONSES, policy="observe", result="flagged"):
        assert ask(f"{duplex}/enforce", api, True, source=None).texts == [FLAWED]
    assert ask(duplex, api, True, source=None, **on("retrieval")).texts == [GOOD]


def test_a_flag_in_a_code_fence_or_under_the_block_threshold_passes(server, duplex, upstream):
    for answer, host in [(f"{GOOD}\n```\n{WRONG}\n```\n", "any-kind"), (FLAWED, "lenient")]:
        assert check(server, answer)["spans"][0]["score"] > 0.5
        upstream.plays(chunks(answer))
        with server.counts(RESPONSES, policy="enforce", result="flagged"):
            assert ask(duplex, "completions", True, **on(host)).texts == [answer]


def test_a_route_can_block_contradictions_alone(duplex, upstream):
    added = GOOD + " It also houses a famous collection of meteorites."
    for answer, host, passed in [
        (added, "any-kind", GOOD),
        (added, "contradictions", added),
        (FLAWED, "contradictions", GOOD),
    ]:
        upstream.plays(chunks(answer))
        assert ask(duplex, "completions", True, **on(host)).texts == [passed]


def test_annotations_have_the_kind_and_quote_the_evidence_only_if_the_route_asks(duplex, upstream):
    upstream.plays(chunks(FLAWED))
    [plain] = ask(f"{duplex}/annotate", "completions", True).notes[-1]["spans"]
    [quoting] = ask(duplex, "completions", True, **on("evidence")).notes[-1]["spans"]
    evidence = quoting.pop("evidence")
    assert (evidence["context"], evidence["text"]) == (0, "The Café Zoë opened in 1889.")
    assert plain["kind"] == quoting["kind"] == "SPAN_KIND_CONTRADICTED"
    assert "evidence" not in plain


@each_api
@each_shape
def test_a_deadline_fails_open_or_closed(server, duplex, upstream, api, stream):
    upstream.plays(chunks(FLAWED))
    for host, text in [("hasty-open", FLAWED), ("hasty-closed", ""), ("hasty-annotate", FLAWED)]:
        with server.counts(UNCHECKED, reason="deadline"):
            reply = ask(duplex, api, stream, **on(host))
        assert (reply.texts, reply.filtered) == ([text], [not text])
    assert reply.notes[-1]["unchecked"] == "deadline"


def test_text_that_the_model_cannot_read_is_unchecked(server, duplex, upstream):
    answer = GOOD + " ᏣᎳᎩ ᎦᏬᏂᎯᏍᏗ ᎠᏂᏴᏫᏯ ᎤᏂᎲᎢ"
    upstream.plays(chunks(answer))
    with server.counts(UNCHECKED, reason="coverage"):
        assert ask(duplex, "completions", True, **on("lenient")).texts == [answer]
    with server.counts(UNCHECKED, reason="coverage"):
        # The first sentence is lost too if both settle in one report.
        assert ask(duplex, "completions", True, **on("closed")).texts in ([GOOD], [""])


@each_api
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"], ids=["LF", "CRLF"])
def test_events_may_come_a_byte_at_a_time_among_comments(duplex, upstream, spans, api, line_end):
    def rewrite(events):
        body = b": hi\n\n" + b": hi\n".join(events)
        return [bytes([byte]) for byte in body.replace(b"\n", line_end)]

    upstream.plays(chunks(FLAWED), rewrite=rewrite, seconds_apart=1e-6 * (line_end == b"\r\n"))
    assert offsets(ask(f"{duplex}/annotate", api, True).notes[-1]["spans"]) == offsets(spans)
    upstream.script.seconds_apart = 0
    assert ask(f"{duplex}/enforce", api, True).texts == [GOOD]
    script = upstream.plays(chunks(CLEAN), rewrite=rewrite)
    assert post(f"{duplex}/enforce", api).content == script.sent


@each_api
def test_a_request_of_over_a_megabyte_is_forwarded_once_and_read(duplex, both_ways, upstream, api):
    for url in [duplex, both_ways]:
        script = upstream.plays(chunks(FLAWED))
        response = post(f"{url}/enforce", api, body=request(api) | {"user": "é" * 600_000})
        assert script.requests == [response.request.content]
        assert "seats" in response.text and "Mondays" not in response.text


@pytest.mark.parametrize("megabytes", [1, 6], ids=["prompt limit", "message limit"])
def test_evidence_past_a_limit_is_unchecked(server, duplex, upstream, megabytes):
    script = upstream.plays(chunks(FLAWED))
    source = "Open. " * (megabytes * 2**20 // 6)
    with server.counts(UNCHECKED, reason="too_long"):
        assert ask(f"{duplex}/enforce", "completions", True, source).texts == [FLAWED]
    assert script.requests[0].count(b"Open.") == source.count("Open.")
    assert ask(duplex, "completions", True, source, **on("closed")).filtered == [True]


GEMINI = [b'data: {"candidates": [{"content": {"parts": [{"text": "In 1950."}]}}]}\n\n']


@pytest.mark.parametrize(
    "reason, host, options",
    [
        ("format", "retrieval", {"rewrite": lambda _: GEMINI}),
        ("format", "retrieval", {"rewrite": lambda _: [b"\xff not events"]}),
        ("compressed", "retrieval", {"is_gzipped": True}),
        ("upstream", "closed", {"status": 500}),
        ("not_sampled", "unsampled", {}),
    ],
)
def test_what_cannot_be_checked_passes_and_is_counted(
    server, duplex, upstream, reason, host, options
):
    script = upstream.plays(chunks(FLAWED), **options)
    with server.counts(UNCHECKED, reason=reason), server.counts(RESPONSES, result="unchecked"):
        response = post(duplex, "completions", headers={"host": f"{host}.test"})
    assert (response.status_code, response.content) == (script.status, script.sent)


def test_a_broken_event_is_unchecked_and_may_fail_closed(server, duplex, upstream):
    def rewrite(events):
        return [*events[:2], b'data: {"choices": "1950\n\n', *events[2:]]

    script = upstream.plays(chunks(CLEAN), rewrite=rewrite)
    with server.counts(UNCHECKED, reason="format"):
        assert post(f"{duplex}/enforce", "completions").content == script.sent
    assert ask(duplex, "completions", True, **on("closed")).filtered == [True]


def test_a_misconfigured_envoy_is_named_in_the_log(server, streamed, upstream):
    script = upstream.plays(chunks(FLAWED))
    with server.counts(UNCHECKED, reason="config"):
        assert post(f"{streamed}/enforce", "completions").content == script.sent
    assert "need response_body_mode: FULL_DUPLEX_STREAMED" in server.process.log()

    def misspell(text):
        return text.replace("value: enforce", "value: enforc")

    with envoy("duplex", upstream.port, server.grpc_port, misspell) as url:
        with server.counts(UNCHECKED, reason="config"):
            post(f"{url}/enforce", "completions")
    assert "a route that is not in the setting routes" in server.process.log()


@pytest.mark.parametrize("route", ["", "/annotate", "/enforce"])
def test_a_client_that_hangs_up_frees_its_session(server, duplex, upstream, route):
    upstream.plays(chunks(CLEAN), pause_at=b"Mondays")
    body = request("completions") | {"stream": True}
    with server.counts(RESPONSES, result="cancelled"):
        with HTTP.stream("POST", duplex + route + PATHS["completions"], json=body) as response:
            lines = response.iter_lines()
            read_until(lines, "seats")
            server.process.until(lambda: server.metric("cache_used_bytes") > 0)
    server.process.until(
        lambda: server.metric("streams_open") + server.metric("cache_used_bytes") == 0
    )
