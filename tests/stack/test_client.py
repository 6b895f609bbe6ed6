"""The Python client, against a real server and the providers' own clients."""

import asyncio
import os
import random
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from queue import SimpleQueue

import anthropic
import openai
import pytest
from chats import APIS, FLAWED, GOOD, LAST, QUESTION, SOURCE, WRONG, chunks, request
from gateways import HTTP, spanwatch
from processes import BINARY, ROOT, certificate, free_port, tiny_incremental_model
from spanwatch import AsyncClient, Client, Error, local
from spanwatch._connection import Connection
from spanwatch.v1.verifier_pb2 import VerifyRequest
from spanwatch.v1.verifier_pb2_grpc import VerifierStub

EVIDENCE = {"prompt": QUESTION, "context": SOURCE}
each_form = pytest.mark.parametrize("form", [Client, AsyncClient])


@pytest.fixture(scope="module")
def address(server):
    return f"127.0.0.1:{server.grpc_port}"


@pytest.fixture(scope="module")
def client(address):
    with Client(address) as client:
        yield client


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(BINARY.parent), prepend=":")
    return tiny_incremental_model(tmp_path)


def follow(form, address, method, events, into=None, **options):
    """The pieces of either client. Those that came before an error are left in `into`."""
    pieces = [] if into is None else into

    async def source():
        iterator = iter(events)
        while (event := await asyncio.to_thread(next, iterator, None)) is not None:
            yield event

    async def read():
        async with AsyncClient(address) as client:
            async for piece in getattr(client, method)(source(), **options):
                pieces.append(piece)

    if form is AsyncClient:
        asyncio.run(read())
    else:
        with Client(address) as client:
            for piece in getattr(client, method)(events, **options):
                pieces.append(piece)
    return pieces


def text(pieces):
    return "".join(piece.text for piece in pieces)


def settled(pieces):
    return [span for piece in pieces for span in piece.spans if span.settled]


def test_check_gives_typed_spans_that_index_the_answer(client, address):
    report = client.check(FLAWED, **EVIDENCE, evidence=True, token_scores=True, request_id="a")
    (span,) = report.spans
    assert FLAWED[span.start : span.end] == span.text == "1950" and span.kind == "contradicted"
    assert span.evidence.context == 0 and "1889" in SOURCE[span.evidence.start : span.evidence.end]
    assert (report.coverage, report.request_id) == ("full", "a") and report.tokens

    async def check():
        async with AsyncClient(address) as other:
            return await other.check(FLAWED, prompt=QUESTION, context=[SOURCE], evidence=True)

    assert asyncio.run(check()).spans == report.spans


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("helper", [False, True], ids=["create", "stream"])
def test_each_providers_stream_gives_its_answer_alone(client, upstream, api, helper):
    upstream.plays(chunks(FLAWED), calls_tool=True)
    library, path = (anthropic, "") if api == "messages" else (openai, "/v1")
    http = library.DefaultHttpxClient(trust_env=False)
    llm = library.Client(base_url=upstream.url + path, api_key="test", http_client=http)
    calls = llm.chat.completions if api == "completions" else getattr(llm, api)
    body = request(api)
    with calls.stream(**body) if helper else calls.create(**body, stream=True) as events:
        pieces = list(client.sentences(events, **EVIDENCE))
    flagged = [(piece.text, [span.text for span in piece.spans]) for piece in pieces]
    assert flagged == [(GOOD, []), (WRONG, ["1950"]), (LAST, [])]


@each_form
def test_a_sentence_comes_while_the_llm_is_still_writing(form, address):
    pieces = []

    def events():
        for count, sentence in enumerate([GOOD + " ", WRONG[1:] + " ", LAST[1:]]):
            deadline = time.monotonic() + 30
            while len(pieces) < count:
                assert time.monotonic() < deadline
                time.sleep(0.01)
            yield sentence

    follow(form, address, "sentences", events(), pieces, **EVIDENCE)
    blocked = [(piece.text, piece.should_block) for piece in pieces]
    assert blocked == [(GOOD, False), (WRONG, True), (LAST, False)]


@each_form
@pytest.mark.parametrize("method", ["sentences", "stream"])
def test_any_chunking_gives_all_text_and_each_span_of_check_once(form, method, tiny):
    rng, words = random.Random(0), ["the ", "bridge ", "1931. ", "Zoë ", "🔭", "。", "\n", " "]
    with local(model=tiny) as client:
        for _ in range(30):
            answer = "".join(rng.choices(words, k=rng.randrange(60)))
            cuts = sorted(rng.choices(range(len(answer) + 1), k=8))
            events = [answer[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
            pieces = follow(form, client.address, method, events, context="A.", threshold=0)
            assert text(pieces) == answer
            assert all(answer.startswith(piece.text, piece.start) for piece in pieces)
            whole = client.check(answer, context="A.", threshold=0).spans
            assert [(it.start, it.end) for it in settled(pieces)] == [
                (it.start, it.end) for it in whole
            ]


def test_sentences_are_cut_where_the_server_settles(tiny):
    rng = random.Random(0)
    words = [*"a .!?…؟।۔\"')]”’»*。！？\t\r\n", "bridge", "bridge ", "ë" * 90, "word " * 40]
    with local(model=tiny) as client, Connection(client.address, *[None] * 4).channel() as channel:
        for _ in range(20):
            answer, outbox, cuts = "".join(rng.choices(words, k=40)), SimpleQueue(), {0}
            outbox.put(VerifyRequest(start={"context": ["A."], "settled_only": True}))
            call = VerifierStub(channel).Verify(iter(outbox.get, None))
            for end, character in enumerate(answer, 1):
                outbox.put(VerifyRequest(chunk=character))
                sent = len(answer[:end].encode())
                report = next(it.report for it in call if it.report.received_bytes == sent)
                cuts.add(len(answer.encode()[: report.settled_bytes].decode()))
            outbox.put(None)
            assert [it.start for it in client.sentences([answer], context="A.")] == sorted(cuts)


@each_form
def test_an_llms_failure_is_raised_after_its_text(form, address):
    def events():
        yield from chunks(GOOD + WRONG)
        raise TimeoutError("the LLM has gone")

    pieces = []
    with pytest.raises(TimeoutError, match="the LLM has gone"):
        follow(form, address, "sentences", events(), pieces, **EVIDENCE)
    assert text(pieces) == GOOD + WRONG and pieces[-1].should_block


@each_form
def test_a_servers_failure_is_raised_or_leaves_the_rest_unchecked(form, tiny):
    with pytest.raises(Error) as raised:
        follow(form, f"127.0.0.1:{free_port()}", "sentences", ["A."], **EVIDENCE)
    assert raised.value.code == "UNAVAILABLE"

    pieces = []
    with spanwatch("--model", tiny) as server:

        def events():
            yield GOOD + " It"
            server.process.until(lambda: pieces)
            server.process.popen.kill()
            server.process.popen.wait()
            yield " opened."

        address = f"127.0.0.1:{server.grpc_port}"
        follow(form, address, "sentences", events(), pieces, fail_closed=False, **EVIDENCE)
    assert [piece.text for piece in pieces] == [GOOD, " It opened."]
    assert pieces[1].coverage == "none" and pieces[1].reason


def test_leaving_early_cancels_the_call(server, client):
    resume = threading.Event()

    def events():
        yield GOOD + " It"
        resume.wait(30)

    with server.counts("streams_total", outcome="cancelled"):
        for _ in client.sentences(events(), **EVIDENCE):
            break
    resume.set()


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        (b"data: {}", "not bytes"),
        ({"choices": [{"index": 1, "delta": {"content": "A."}}]}, "one choice"),
        ({"choices": [{"delta": {"content": [{"text": "A."}]}}]}, "delta.content must be text"),
    ],
)
def test_an_event_that_cannot_be_read_never_passes_for_empty(client, event, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        list(client.sentences([event], **EVIDENCE))


def test_a_bad_option_is_named(client):
    with pytest.raises(TypeError, match="unknown options: contexts"):
        client.check("A.", contexts=["A."])
    with pytest.raises(Error, match="NOT_FOUND: unknown model"):
        client.check("A.", model="absent")


def test_tls_with_a_client_certificate_and_a_token(tiny, tmp_path):
    (cert, key), token = certificate(tmp_path), "a-token-for-the-client"
    (tmp_path / "token").write_text(token)
    files = {"tls_cert": cert, "tls_key": key, "client_ca": cert, "token_file": tmp_path / "token"}
    settings = "\n".join(f'{name} = "{path}"' for name, path in files.items())
    proof = {"token": f"\ufeff{token}\r\n", "ca": cert, "cert": cert, "key": key}
    with spanwatch("--model", tiny, settings=settings) as server:
        address = f"127.0.0.1:{server.grpc_port}"

        async def check(**changes):
            async with AsyncClient(address, **proof | changes) as client:
                return await client.check("A.", context="A.")

        with Client(f"https://{address}", **proof) as client:
            assert client.check("A.", context="A.") == asyncio.run(check())
        for changes in [{"token": None}, {"cert": None, "key": None}]:
            with pytest.raises(Error, match="UNAUTHENTICATED"):
                asyncio.run(check(**changes))


def test_feedback_labels_a_capture(tiny, tmp_path):
    settings = f'capture_file = "{tmp_path}/captures.db"\ncapture_rate = 1'
    with (
        spanwatch("--model", tiny, settings=settings, has_admin=True) as server,
        Client(f"127.0.0.1:{server.grpc_port}") as client,
    ):
        client.check("It opened in 1947.", context="A.", request_id="order-17")
        client.feedback("order-17", "wrong", spans=[(13, 17)])
        (span,) = HTTP.get(f"http://{server.admin}/review/rows").json()["spans"]
    assert (span["start"], span["end"]) == (13, 17)


def test_a_local_server_is_private_and_leaves_nothing(tiny, monkeypatch):
    monkeypatch.setenv("SPANWATCH_TOKEN_FILE", "/absent")
    with local(model=tiny, playground=False) as one, local(model=tiny, max_answer_bytes=1) as other:
        folder = Path(one.address.removeprefix("unix:")).parent
        assert folder.stat().st_mode & 0o077 == 0 and one.check("It is.").model == "tiny"
        with pytest.raises(Error, match="max_answer_bytes"):
            other.check("It is.")
    assert not folder.exists()
    with pytest.raises(Error, match="(?i)did not start.*dtpye"):
        local(dtpye="int8")


def test_a_local_server_ends_with_a_python_that_is_killed(tiny):
    program = f"import spanwatch; it = spanwatch.local(model='{tiny}'); print(it.address); input()"
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    variables = os.environ | {"PYTHONPATH": str(ROOT / "python")}
    with subprocess.Popen([sys.executable, "-uc", program], env=variables, **options) as python:
        client = Client(python.stdout.readline().strip())
        assert client.check("It is.").model == "tiny"
        python.send_signal(signal.SIGKILL)
    with pytest.raises(Error, match="UNAVAILABLE"):
        for _ in range(600):
            client.check("It is.")
            time.sleep(0.05)
