"""A LiteLLM guardrail that passes responses through spanwatch, as Envoy's ext_proc filter does."""

import asyncio
import json
import logging
import re
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator
from functools import cached_property
from typing import Any

import grpc
from envoy.service.ext_proc.v3.external_processor_pb2 import ProcessingRequest
from envoy.service.ext_proc.v3.external_processor_pb2_grpc import ExternalProcessorStub
from litellm.integrations.custom_guardrail import CustomGuardrail
from litellm.llms.openai.responses.transformation import OpenAIResponsesAPIConfig
from litellm.types.guardrails import GuardrailEventHooks
from litellm.types.utils import ModelResponseStream

# The rest of LiteLLM's request data holds keys, and objects that are not JSON.
EVIDENCE = (
    *("messages", "system", "input", "instructions", "tools"),
    *("previous_response_id", "conversation", "prompt", "web_search_options", "mcp_servers"),
)
DUPLEX = "FULL_DUPLEX_STREAMED"
EVENT_END = re.compile(rb"(?<=\n\n)|(?<=\r\n\r\n)")
PIECE_BYTES = 1 << 20

log = logging.getLogger(__name__)


class Spanwatch(CustomGuardrail):  # type: ignore[misc]
    def __init__(
        self,
        api_base: str | None = None,
        api_key: str | None = None,
        route: str = "",
        fail_closed: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.address = api_base or "127.0.0.1:50051"
        self.metadata = (("x-spanwatch-route", route), ("authorization", f"Bearer {api_key or ''}"))
        self.fail_closed = fail_closed

    @cached_property
    def stub(self) -> Any:
        pings = [("grpc.keepalive_time_ms", 10_000), ("grpc.keepalive_timeout_ms", 10_000)]
        return ExternalProcessorStub(grpc.aio.insecure_channel(self.address, pings))

    async def async_post_call_success_hook(
        self, data: dict[str, Any], user_api_key_dict: Any, response: Any
    ) -> Any:
        if not isinstance(response, dict) and not hasattr(response, "model_dump_json"):
            return response
        body, sent = asyncio.Queue[bytes | None](), to_json(response)
        body.put_nowait(sent)
        body.put_nowait(None)
        try:
            got = b"".join([piece async for piece in self.relay(data, "application/json", body)])
        except grpc.aio.AioRpcError as error:
            self.fail(error)
            return response
        return response if got == sent else type(response)(**json.loads(got))

    async def async_post_call_streaming_iterator_hook(
        self, user_api_key_dict: Any, response: AsyncIterable[Any], request_data: dict[str, Any]
    ) -> AsyncIterator[Any]:
        if not self.should_run_guardrail(request_data, GuardrailEventHooks.post_call):
            async for chunk in response:
                yield chunk
            return
        body = asyncio.Queue[bytes | None]()
        # What has not come back yet, so that it is not lost with spanwatch.
        away = asyncio.Queue[Any]()

        async def read_upstream() -> None:
            try:
                async for chunk in whole_events(response):
                    away.put_nowait(chunk)
                    body.put_nowait(to_event(chunk))
            finally:
                away.put_nowait(None)
                body.put_nowait(None)

        upstream = asyncio.create_task(read_upstream())
        relayed = self.relay(request_data, "text/event-stream", body)
        try:
            chunk = None
            async for event in whole_events(relayed):
                # A filtered ending may have more events than are left.
                chunk = chunk if away.empty() else away.get_nowait() or chunk
                if event == to_event(chunk):
                    yield chunk
                # LiteLLM adds its own.
                elif not event.startswith(b"data: [DONE]"):
                    yield event if isinstance(chunk, bytes) else to_object(event)
            if upstream.done():
                await upstream
        except grpc.aio.AioRpcError as error:
            self.fail(error)
            while (chunk := await away.get()) is not None:
                yield chunk
            await upstream
        finally:
            # The call ends first. Otherwise an answer whose client left would pass for complete.
            await relayed.aclose()
            upstream.cancel()

    def fail(self, error: grpc.aio.AioRpcError) -> None:
        if self.fail_closed:
            raise RuntimeError("spanwatch could not check the response") from error
        log.warning("a response passes unchecked: %s %s", error.code().name, error.details())

    async def relay(
        self, data: dict[str, Any], content_type: str, body: asyncio.Queue[bytes | None]
    ) -> AsyncGenerator[bytes, None]:
        """The response as spanwatch lets it through. None ends `body`."""
        call = self.stub.Process(messages(data, content_type, body), metadata=self.metadata)
        try:
            async for reply in call:
                piece = reply.response_body.response.body_mutation.streamed_response
                yield piece.body
                if piece.end_of_stream:
                    return
        finally:
            call.cancel()


async def messages(
    data: dict[str, Any], content_type: str, body: asyncio.Queue[bytes | None]
) -> AsyncIterator[Any]:
    yield ProcessingRequest(
        protocol_config={"request_body_mode": "STREAMED", "response_body_mode": DUPLEX},
        request_headers=headers({":method": "POST", "x-request-id": data.get("litellm_call_id")}),
    )
    request = json.dumps({key: data[key] for key in EVIDENCE if key in data}, default=str).encode()
    for piece in pieces(request):
        yield ProcessingRequest(request_body={"body": piece})
    yield ProcessingRequest(request_body={"end_of_stream": True})
    yield ProcessingRequest(
        response_headers=headers({":status": "200", "content-type": content_type})
    )
    while (part := await body.get()) is not None:
        for piece in pieces(part):
            yield ProcessingRequest(response_body={"body": piece})
    yield ProcessingRequest(response_body={"end_of_stream": True})
    # Closing this side would end the exchange before the last decision.
    await asyncio.Future()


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


def headers(values: dict[str, str | None]) -> dict[str, Any]:
    return {"headers": {"headers": [{"key": k, "value": v} for k, v in values.items()]}}


def pieces(whole: bytes) -> list[bytes]:
    return [whole[start : start + PIECE_BYTES] for start in range(0, len(whole), PIECE_BYTES)]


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
