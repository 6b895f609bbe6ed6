"""Messages that only some gateways, or faulty ones, send to the external processor."""

import json
import queue

import grpc
import pytest
from chats import CLEAN, FLAWED, GOOD, chunks, request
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
WHOLE_REQUEST = {"request_body": {"body": REQUEST, "end_of_stream": True}}


def exchange(server, messages, half_closes=False):
    """The bodies that come back, by side, and the last reply."""
    outbox, bodies = queue.Queue(), {"request_body": b"", "response_body": b""}
    for message in messages:
        outbox.put(ProcessingRequest(**message))
    if half_closes:
        outbox.put(None)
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


@pytest.mark.parametrize("is_marked", [True, False])
def test_all_text_arrives_if_the_gateway_closes_its_side_after_the_last_piece(server, is_marked):
    body = b"".join(encode(*event) for event in completions(Script([chunks(CLEAN)]))[0])
    messages = [OPENING, WHOLE_REQUEST, RESPONSE]
    messages += [{"response_body": {"body": body, "end_of_stream": is_marked}}]
    assert exchange(server, messages, half_closes=True)[0]["response_body"] == body


def replies(server, messages):
    with grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}") as channel:
        requests = (ProcessingRequest(**message) for message in messages)
        metadata = [("x-spanwatch-route", "enforce")]
        return list(ExternalProcessorStub(channel).Process(requests, metadata=metadata, timeout=30))


def test_a_body_that_may_be_edited_loses_its_length(server):
    last = replies(server, [OPENING, WHOLE_REQUEST, RESPONSE])[-1]
    assert "content-length" in last.response_headers.response.header_mutation.remove_headers


def test_a_gateway_with_flow_control_gets_a_window_at_once(server):
    if "flow_control_init" not in ProcessingRequest.DESCRIPTOR.fields_by_name:
        pytest.skip("these protos have no flow control")
    first = replies(server, [OPENING | {"flow_control_init": {}}])[0]
    assert first.server_window_update.window_increment_upstream_to_sidestream > 1 << 40


def test_observability_mode_needs_streamed_bodies(server):
    with server.counts("gateway_unchecked_total", reason="config"):
        with pytest.raises(grpc.RpcError, match="STREAMED in observability_mode"):
            replies(server, [OPENING | {"observability_mode": True}])


def test_a_request_that_gets_no_response_is_counted_as_cancelled(server):
    with server.counts("gateway_responses_total", result="cancelled"):
        replies(server, [OPENING, WHOLE_REQUEST])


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
            whole = [WHOLE_REQUEST, RESPONSE]
            whole += [{"response_body": {"body": BODY, "end_of_stream": True}}]
            with server.counts("gateway_unchecked_total", reason="overload"):
                assert exchange(server, [OPENING, *whole])[0]["response_body"] == BODY
        outbox.put(None)
