"""A LiteLLM guardrail that passes responses through spanwatch, as Envoy's ext_proc filter does."""

import asyncio
import json
import logging
import re
from collections.abc import AsyncIterable, AsyncIterator, Mapping
from functools import cached_property
from typing import Any

import grpc
from envoy.service.ext_proc.v3.external_processor_pb2 import ProcessingRequest
from envoy.service.ext_proc.v3.external_processor_pb2_grpc import ExternalProcessorStub
from fastapi import HTTPException
from litellm.integrations.custom_guardrail import CustomGuardrail
from litellm.llms.openai.responses.transformation import OpenAIResponsesAPIConfig
from litellm.types.guardrails import GuardrailEventHooks
from litellm.types.utils import ModelResponseStream

from ._connection import DEFAULT_ADDRESS, Connection

__all__ = ["Spanwatch"]

# These fields of LiteLLM's request data may hold credentials, and are no evidence.
PRIVATE = re.compile(
    "litellm|proxy_server|metadata|config|header|key|secret|token|credential|password"
)
DUPLEX = "FULL_DUPLEX_STREAMED"
TRACE_HEADERS = {"traceparent", "tracestate"}
CHAT_CALLS = ("completion", "responses", "anthropic_messages")
# LiteLLM raises a provider's error. This stands for it in the stream that spanwatch reads.
FAILURE_START = b'data: {"error":"raised by LiteLLM"'
FAILURE = FAILURE_START + b"}\n\n"
EVENT_END = re.compile(rb"(?<=\n\n)|(?<=\r\n\r\n)")
PIECE_BYTES = 1 << 20
# LiteLLM does not say of every request that it has ended.
RESPONSE_WAIT_SECONDS = 600

log = logging.getLogger(__name__)


class Exchange:
    """One request and its response, on a gRPC stream of their own."""

    def __init__(self, stub: Any, metadata: Any, opening: list[Any]) -> None:
        self.outbox = asyncio.Queue[Any]()
        for message in opening:
            self.outbox.put_nowait(message)
        self.call = stub.Process(self.messages(), metadata=metadata)

    async def messages(self) -> AsyncIterator[Any]:
        while (message := await self.outbox.get()) is not None:
            yield message

    def begin_response(self, content_type: str) -> None:
        values = {":status": "200", "content-type": content_type}
        self.outbox.put_nowait(ProcessingRequest(response_headers=headers(values)))

    def send(self, body: bytes) -> None:
        for piece in pieces(body):
            self.outbox.put_nowait(ProcessingRequest(response_body={"body": piece}))

    def end(self) -> None:
        self.outbox.put_nowait(ProcessingRequest(response_body={"end_of_stream": True}))

    async def released(self) -> AsyncIterator[bytes]:
        """The response as spanwatch lets it through."""
        try:
            async for reply in self.call:
                piece = reply.response_body.response.body_mutation.streamed_response
                yield piece.body
                if piece.end_of_stream:
                    return
        except grpc.aio.AioRpcError as error:
            raise ConnectionError(f"{error.code().name} {error.details()}") from error
        raise ConnectionError("the stream ended before the response")

    def close(self) -> None:
        self.call.cancel()
        self.outbox.put_nowait(None)


class Spanwatch(CustomGuardrail):  # type: ignore[misc]
    def __init__(
        self,
        api_base: str | None = None,
        api_key: str | None = None,
        route: str = "",
        fail_closed: bool = False,
        extra_headers: list[str] | None = None,
        tls_ca: str | None = None,
        tls_cert: str | None = None,
        tls_key: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        address = api_base or DEFAULT_ADDRESS
        self.connection = Connection(address, api_key, tls_ca, tls_cert, tls_key)
        self.metadata = (("x-spanwatch-route", route), *self.connection.metadata)
        self.fail_closed = fail_closed
        self.header_names = {name.lower() for name in extra_headers or ()} | TRACE_HEADERS
        # By call id, with the timers that close them.
        self.awaiting: dict[str, tuple[Exchange, asyncio.TimerHandle]] = {}

    @cached_property
    def stub(self) -> Any:
        return ExternalProcessorStub(self.connection.async_channel())

    async def async_pre_call_hook(
        self, user_api_key_dict: Any, cache: Any, data: dict[str, Any], call_type: str
    ) -> None:
        """Sends the request ahead, so that its prompt is encoded while the LLM thinks."""
        if (call_id := data.get("litellm_call_id")) and call_type.endswith(CHAT_CALLS):
            self.abandon(call_id)
            timer = asyncio.get_running_loop().call_later(
                RESPONSE_WAIT_SECONDS, self.abandon, call_id
            )
            self.awaiting[call_id] = self.open(data), timer

    async def async_post_call_failure_hook(
        self, request_data: dict[str, Any], *_: Any, **__: Any
    ) -> None:
        self.abandon(request_data.get("litellm_call_id", ""))

    async def async_post_call_success_hook(
        self, data: dict[str, Any], user_api_key_dict: Any, response: Any
    ) -> Any:
        if not isinstance(response, dict) and not hasattr(response, "model_dump_json"):
            return response
        exchange, sent = self.respond(data, "application/json"), to_json(response)
        exchange.send(sent)
        exchange.end()
        try:
            got = b"".join([piece async for piece in exchange.released()])
        except ConnectionError as error:
            self.fail(error)
            return response
        finally:
            exchange.close()
        return response if got == sent else type(response)(**json.loads(got))

    async def async_post_call_streaming_iterator_hook(
        self, user_api_key_dict: Any, response: AsyncIterable[Any], request_data: dict[str, Any]
    ) -> AsyncIterator[Any]:
        if not self.should_run_guardrail(request_data, GuardrailEventHooks.post_call):
            async for chunk in response:
                yield chunk
            return
        exchange = self.respond(request_data, "text/event-stream")
        # What has not come back yet, so that it is not lost with spanwatch.
        away = asyncio.Queue[Any]()

        async def read_upstream() -> None:
            try:
                async for chunk in whole_events(response):
                    away.put_nowait(chunk)
                    exchange.send(to_event(chunk))
            except Exception:
                exchange.send(FAILURE)
                raise
            finally:
                away.put_nowait(None)
                exchange.end()

        upstream = asyncio.create_task(read_upstream())
        try:
            chunk = None
            async for event in whole_events(exchange.released()):
                # A filtered ending may have more events than are left.
                chunk = chunk if away.empty() else away.get_nowait() or chunk
                if event.startswith(FAILURE_START):
                    await upstream
                elif event == to_event(chunk or b""):
                    yield chunk
                # LiteLLM adds its own.
                elif not event.startswith(b"data: [DONE]"):
                    yield event if isinstance(chunk, bytes) else to_object(event)
        except ConnectionError as error:
            self.fail(error)
            while (chunk := await away.get()) is not None:
                yield chunk
            await upstream
        finally:
            # The call ends first. Otherwise an answer whose client left would pass for complete.
            exchange.close()
            upstream.cancel()

    def open(self, data: dict[str, Any]) -> Exchange:
        given = data.get("proxy_server_request", {}).get("headers", {})
        values = {k.lower(): v for k, v in given.items() if k.lower() in self.header_names}
        values |= {":method": "POST", "x-request-id": data.get("litellm_call_id")}
        modes = {"request_body_mode": "STREAMED", "response_body_mode": DUPLEX}
        fields = {key: value for key, value in data.items() if not PRIVATE.search(key)}
        request = json.dumps(fields, default=to_plain).encode()
        opening = [
            ProcessingRequest(protocol_config=modes, request_headers=headers(values)),
            *(ProcessingRequest(request_body={"body": piece}) for piece in pieces(request)),
            ProcessingRequest(request_body={"end_of_stream": True}),
        ]
        return Exchange(self.stub, self.metadata, opening)

    def respond(self, data: dict[str, Any], content_type: str) -> Exchange:
        exchange = self.take(data.get("litellm_call_id", ""))
        # spanwatch may have restarted while the LLM was thinking.
        if not exchange or exchange.call.done():
            exchange = self.open(data)
        exchange.begin_response(content_type)
        return exchange

    def take(self, call_id: str) -> Exchange | None:
        if call_id not in self.awaiting:
            return None
        exchange, timer = self.awaiting.pop(call_id)
        timer.cancel()
        return exchange

    def abandon(self, call_id: str) -> None:
        if exchange := self.take(call_id):
            exchange.close()

    def fail(self, error: ConnectionError) -> None:
        if self.fail_closed:
            log.error("a response is refused: %s", error)
            raise HTTPException(503, "spanwatch could not check the response") from error
        log.warning("a response passes unchecked: %s", error)


async def whole_events(chunks: AsyncIterable[Any]) -> AsyncIterator[Any]:
    """Passes objects on, and cuts bytes anew at the end of each event."""
    rest = b""
    async for chunk in chunks:
        if isinstance(chunk, bytes | str):
            *events, rest = EVENT_END.split(rest + to_event(chunk))
            for event in events:
                yield event
        else:
            yield chunk
    if rest:
        yield rest


def headers(values: Mapping[str, str | None]) -> dict[str, Any]:
    return {"headers": {"headers": [{"key": k, "value": v} for k, v in values.items()]}}


def pieces(whole: bytes) -> list[bytes]:
    return [whole[start : start + PIECE_BYTES] for start in range(0, len(whole), PIECE_BYTES)]


def to_plain(value: Any) -> Any:
    return value.model_dump(exclude_none=True) if hasattr(value, "model_dump") else None


def to_json(value: Any) -> bytes:
    if isinstance(value, dict):
        return json.dumps(value, default=str).encode()
    return str(value.model_dump_json(exclude_none=True)).encode()


def to_event(chunk: Any) -> bytes:
    if isinstance(chunk, bytes | str):
        return chunk.encode() if isinstance(chunk, str) else chunk
    return b"data: " + to_json(chunk) + b"\n\n"


def to_object(event: bytes) -> Any:
    """LiteLLM rewrites ids and model names only in objects of its own types."""
    payload = json.loads(event.partition(b"data:")[2])
    if "choices" in payload:
        return ModelResponseStream(**payload)
    if payload["type"].startswith("response."):
        return OpenAIResponsesAPIConfig.get_event_model_class(payload["type"])(**payload)
    return payload
