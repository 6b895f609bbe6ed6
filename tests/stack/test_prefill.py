"""When a gateway's prompt is encoded, and whom it is shared with."""

import json
import queue
import uuid
from contextlib import contextmanager

import grpc
import pytest
from chats import CLEAN, QUESTION, SOURCE, SYSTEM, chunks, request
from envoy.service.ext_proc.v3.external_processor_pb2 import ProcessingRequest
from envoy.service.ext_proc.v3.external_processor_pb2_grpc import ExternalProcessorStub
from gateways import HTTP, spanwatch
from processes import tiny_incremental_model
from test_ext_proc import DUPLEX, RESPONSE, headers
from upstream import Script, completions, encode

ROUTES = """
[[routes]]
name = "tenants"
cache_salt_header = "X-Tenant"
[[routes]]
name = "unsampled"
sample_rate = 0
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    model = tiny_incremental_model(tmp_path_factory.mktemp("prefill"), format=2, windows="aligned")
    with spanwatch("--model", model, settings="max_streams = 1", routes=ROUTES) as server:
        yield server


def prefilled(server):
    return server.metric("model_tokens_total", purpose="prompt")


@contextmanager
def sent(server, body, route="", **values):
    """Sends a request, and yields what sends its response."""
    outbox = queue.Queue()
    opening = {"protocol_config": DUPLEX, "request_headers": headers({":method": "POST", **values})}
    outbox.put(ProcessingRequest(**opening))
    outbox.put(
        ProcessingRequest(request_body={"body": json.dumps(body).encode(), "end_of_stream": True})
    )
    with grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}") as channel:
        process = ExternalProcessorStub(channel).Process
        replies = process(iter(outbox.get, None), metadata=[("x-spanwatch-route", route)])
        next(replies)

        def respond(*answers):
            events = completions(Script([chunks(answer) for answer in answers]))[0]
            whole = b"".join(encode(*event) for event in events)
            before = server.metric("streams_total", outcome="completed")
            outbox.put(ProcessingRequest(**RESPONSE))
            outbox.put(ProcessingRequest(response_body={"body": whole, "end_of_stream": True}))
            done = before + len(answers)
            server.process.until(
                lambda: server.metric("streams_total", outcome="completed") == done
            )

        yield respond
        outbox.put(None)
    server.process.until(lambda: server.metric("cache_used_bytes") == 0)


def test_the_prefill_begins_with_the_request_and_its_choices_share_it(server):
    before, earlier = prefilled(server), server.metric("prefix_cache_queries_total")
    with sent(server, request("completions"), "tenants") as respond:
        queried = server.process.until(
            lambda: server.metric("prefix_cache_queries_total") - earlier
        )
        server.process.until(lambda: prefilled(server) == before + queried)
        # The request holds the only one of max_streams, and its choices need no more.
        assert HTTP.post(f"{server.url}/v1/check", json={"answer": ""}).status_code == 429
        respond(CLEAN, CLEAN, CLEAN)
    assert prefilled(server) == before + queried


def test_a_request_that_is_not_sampled_takes_none_of_max_streams(server):
    with sent(server, request("completions"), "unsampled"):
        assert server.check(answer="Fine.")["done"]


def test_each_turn_starts_a_window(server):
    server.check(context=[QUESTION, SOURCE], prompt=SYSTEM, answer="", cache_salt="turns")
    before = prefilled(server)
    with sent(server, request("completions"), "tenants", **{"x-tenant": "turns"}) as respond:
        respond(CLEAN)
    assert prefilled(server) == before


def test_only_requests_of_one_known_tenant_share_the_cache(server):
    hits = []
    for tenant in ["acme", "acme", "globex", "", ""]:
        before = prefilled(server)
        with sent(server, request("completions"), "tenants", **{"x-tenant": tenant}) as respond:
            respond(CLEAN)
        hits.append(prefilled(server) == before)
    assert hits == [False, True, False, False, False]


def test_a_header_whose_value_litellm_hides_names_no_tenant(tmp_path):
    routes = '[[routes]]\npolicy = "enforce"\nretrieval = true\ncache_salt_header = "x-tenant"'
    with spanwatch("--model", tiny_incremental_model(tmp_path), routes=routes) as server:
        hits = []
        for tenant in ["acme", "acme", "[present]", "[present]"]:
            before = prefilled(server)
            call = {"litellm_call_id": str(uuid.uuid4()), "request_headers": {"X-Tenant": tenant}}
            for side, text in [("request", SOURCE), ("response", CLEAN)]:
                body = {**call, "input_type": side, "texts": [text]}
                HTTP.post(
                    f"{server.url}/beta/litellm_basic_guardrail_api", json=body
                ).raise_for_status()
            hits.append(prefilled(server) == before)
        assert hits == [False, True, False, False]
