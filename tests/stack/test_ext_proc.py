"""Messages that only some gateways, or faulty ones, send to the external processor."""

import json
import queue

import grpc
import pytest
from chats import FLAWED, GOOD, chunks, request
from envoy.service.ext_proc.v3.external_processor_pb2 import ProcessingRequest
from envoy.service.ext_proc.v3.external_processor_pb2_grpc import ExternalProcessorStub
from gateways import spanwatch
from processes import TINY_MODELS
from upstream import Script, completions, encode

DUPLEX = dict.fromkeys(["request_body_mode", "response_body_mode"], "FULL_DUPLEX_STREAMED")
BODY = b"".join(encode(*event) for event in completions(Script([chunks(FLAWED)]))[0])


def headers(values):
    entries = [{"key": key, "raw_value": value.encode()} for key, value in values.items()]
    return {"headers": {"headers": entries}}


OPENING = {"protocol_config": DUPLEX, "request_headers": headers({":method": "POST"})}
RESPONSE = {"response_headers": headers({":status": "200", "content-type": "text/event-stream"})}
REQUEST = json.dumps(request("completions") | {"user": "x" * 1_200_000}).encode()


def exchange(server, messages):
    """The bodies that come back, by side, and the last reply."""
    outbox, bodies = queue.Queue(), {"request_body": b"", "response_body": b""}
    for message in messages:
        outbox.put(ProcessingRequest(**message))
    with grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}") as channel:
        process = ExternalProcessorStub(channel).Process
        metadata = [("x-spanwatch-route", "enforce")]
        try:
            for reply in process(iter(outbox.get, None), metadata=metadata, timeout=30):
                kind = reply.WhichOneof("response")
                if kind in bodies:
                    piece = getattr(reply, kind).response.body_mutation.streamed_response
                    assert len(piece.body) <= 64 << 10
                    bodies[kind] += piece.body
                if kind == "response_trailers" or kind == "response_body" and piece.end_of_stream:
                    return bodies, kind
        finally:
            outbox.put(None)


def text_of(body):
    events = [json.loads(line[6:]) for line in body.splitlines() if line.startswith(b"data: {")]
    return "".join(event["choices"][0]["delta"].get("content", "") for event in events)


def test_a_repeated_last_piece_of_the_request_is_read_and_forwarded_once(server):
    last = {"request_body": {"body": REQUEST[2**20 :], "end_of_stream": True}}
    pieces = [{"response_body": {"body": bytes([byte])}} for byte in BODY]
    first, end = (
        {"request_body": {"body": REQUEST[: 2**20]}},
        {"response_body": {"end_of_stream": True}},
    )
    bodies, _ = exchange(server, [OPENING, first, last, last, RESPONSE, *pieces, end])
    assert (bodies["request_body"], text_of(bodies["response_body"])) == (REQUEST, GOOD)


def test_trailers_end_a_body(server):
    sides = [{"request_body": {"body": REQUEST}}, {"request_trailers": {}}, RESPONSE]
    sides += [{"response_body": {"body": BODY}}, {"response_trailers": {}}]
    bodies, last = exchange(server, [OPENING, *sides])
    assert (text_of(bodies["response_body"]), last) == (GOOD, "response_trailers")


def test_a_stream_must_begin_with_the_request_headers(server):
    with pytest.raises(grpc.RpcError, match="request_header_mode: SEND"):
        exchange(server, [RESPONSE])


def test_overload_passes_unchecked():
    with spanwatch("--model", TINY_MODELS / "xlm-roberta", settings="max_streams = 1") as server:
        outbox = queue.Queue()
        outbox.put(ProcessingRequest(**OPENING))
        with grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}") as channel:
            occupant = ExternalProcessorStub(channel).Process(iter(outbox.get, None))
            next(occupant)
            whole = [{"request_body": {"body": REQUEST, "end_of_stream": True}}, RESPONSE]
            whole += [{"response_body": {"body": BODY, "end_of_stream": True}}]
            with server.counts("gateway_unchecked_total", reason="overload"):
                assert exchange(server, [OPENING, *whole])[0]["response_body"] == BODY
        outbox.put(None)
