"""The calls, in a blocking form and for asyncio."""

import asyncio
import threading
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Generator, Iterable
from concurrent.futures import Future, wait
from functools import cached_property
from queue import SimpleQueue
from typing import Literal

import grpc
from typing_extensions import Self, Unpack

from . import _wire
from ._answer import Answer
from ._connection import DEFAULT_ADDRESS, Connection, File
from ._types import Error, Options, Piece, Report
from .v1 import verifier_pb2 as pb
from .v1.verifier_pb2_grpc import VerifierStub


class Client:
    """A connection to a server. Threads may share it.

    `address` is `HOST:PORT` or `unix:PATH`. `https://HOST:PORT` turns TLS on, and so do the PEM
    files: `ca` for the server's authority, `cert` and `key` for the client's own certificate.
    `timeout` bounds each call in seconds, a stream's whole length included.
    """

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        *,
        token: str | None = None,
        ca: File | None = None,
        cert: File | None = None,
        key: File | None = None,
        timeout: float | None = None,
    ) -> None:
        connection = Connection(address, token, ca, cert, key)
        self.address = address
        self._channel = connection.channel()
        self._stub = VerifierStub(self._channel)
        self._call_options = {"metadata": connection.metadata, "timeout": timeout}

    def check(self, answer: str, **options: Unpack[Options]) -> Report:
        """Checks a whole answer."""
        request = pb.CheckRequest(start=_wire.start(options), answer=answer)
        with _wire.errors():
            return _wire.report(self._stub.Check(request, **self._call_options).report)

    def sentences(
        self, stream: Iterable[object], *, fail_closed: bool = True, **options: Unpack[Options]
    ) -> Generator[Piece, None, None]:
        """Yields each sentence of an LLM's answer once it has settled.

        `stream` yields strings, or the events of OpenAI's or Anthropic's client. If it fails, its
        text so far is checked and yielded, and then its exception is raised. If the server fails,
        `Error` is raised. Without `fail_closed`, the rest comes as one piece with no coverage.
        """
        return self._verify(stream, Answer(options, holds_back=True), fail_closed)

    def stream(
        self, stream: Iterable[object], *, fail_closed: bool = True, **options: Unpack[Options]
    ) -> Generator[Piece, None, None]:
        """Like `sentences`, but text does not wait to settle, so its flags may come later."""
        return self._verify(stream, Answer(options, holds_back=False), fail_closed)

    def feedback(
        self,
        request_id: str,
        judgement: Literal["clean", "wrong"],
        *,
        spans: Iterable[tuple[int, int]] = (),
        answer: str = "",
    ) -> None:
        """Labels an answer that the server has captured."""
        request = _wire.feedback(request_id, judgement, spans, answer)
        with _wire.errors():
            self._stub.Feedback(request, **self._call_options)

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _verify(
        self, stream: Iterable[object], answer: Answer, fail_closed: bool
    ) -> Generator[Piece, None, None]:
        outbox = SimpleQueue[pb.VerifyRequest | None]()
        outbox.put(answer.start)
        reading, is_abandoned = Future[None](), threading.Event()

        def read() -> None:
            try:
                for event in stream:
                    if is_abandoned.is_set():
                        break
                    for request in answer.requests(event):
                        outbox.put(request)
                reading.set_result(None)
            except BaseException as error:  # noqa: BLE001 - the caller's thread raises it
                reading.set_exception(error)
            finally:
                outbox.put(None)

        call = self._stub.Verify(iter(outbox.get, None), **self._call_options)
        # A daemon, since an LLM that has stalled must not keep the program from ending.
        threading.Thread(target=read, daemon=True).start()
        try:
            with _wire.errors():
                for response in call:
                    yield from answer.pieces(response.report)
        except Error as error:
            if fail_closed:
                raise
            wait([reading])
            yield answer.unchecked_rest(error)
        finally:
            # The call ends first. Otherwise an abandoned answer would pass for complete.
            call.cancel()
            is_abandoned.set()
            outbox.put(None)
        reading.result()


class AsyncClient:
    """`Client` for asyncio. It belongs to the event loop of its first call."""

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        *,
        token: str | None = None,
        ca: File | None = None,
        cert: File | None = None,
        key: File | None = None,
        timeout: float | None = None,
    ) -> None:
        self.address = address
        self._connection = Connection(address, token, ca, cert, key)
        self._call_options = {"metadata": self._connection.metadata, "timeout": timeout}

    async def check(self, answer: str, **options: Unpack[Options]) -> Report:
        """Checks a whole answer."""
        request = pb.CheckRequest(start=_wire.start(options), answer=answer)
        with _wire.errors():
            response = await self._stub.Check(request, **self._call_options)
        return _wire.report(response.report)

    def sentences(
        self, stream: AsyncIterable[object], *, fail_closed: bool = True, **options: Unpack[Options]
    ) -> AsyncGenerator[Piece, None]:
        """As `Client.sentences`."""
        return self._verify(stream, Answer(options, holds_back=True), fail_closed)

    def stream(
        self, stream: AsyncIterable[object], *, fail_closed: bool = True, **options: Unpack[Options]
    ) -> AsyncGenerator[Piece, None]:
        """As `Client.stream`."""
        return self._verify(stream, Answer(options, holds_back=False), fail_closed)

    async def feedback(
        self,
        request_id: str,
        judgement: Literal["clean", "wrong"],
        *,
        spans: Iterable[tuple[int, int]] = (),
        answer: str = "",
    ) -> None:
        """Labels an answer that the server has captured."""
        request = _wire.feedback(request_id, judgement, spans, answer)
        with _wire.errors():
            await self._stub.Feedback(request, **self._call_options)

    async def close(self) -> None:
        await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @cached_property
    def _channel(self) -> grpc.aio.Channel:
        return self._connection.async_channel()

    @cached_property
    def _stub(self) -> VerifierStub:
        return VerifierStub(self._channel)

    async def _verify(
        self, stream: AsyncIterable[object], answer: Answer, fail_closed: bool
    ) -> AsyncGenerator[Piece, None]:
        outbox = asyncio.Queue[pb.VerifyRequest | None]()

        async def read() -> None:
            try:
                async for event in stream:
                    for request in answer.requests(event):
                        outbox.put_nowait(request)
            finally:
                outbox.put_nowait(None)

        async def requests() -> AsyncIterator[pb.VerifyRequest]:
            yield answer.start
            while (request := await outbox.get()) is not None:
                yield request

        call = self._stub.Verify(requests(), **self._call_options)
        reading = asyncio.create_task(read())
        try:
            with _wire.errors():
                async for response in call:
                    for piece in answer.pieces(response.report):
                        yield piece
        except Error as error:
            if fail_closed:
                raise
            await asyncio.wait([reading])
            yield answer.unchecked_rest(error)
        finally:
            # The call ends first. Otherwise an abandoned answer would pass for complete.
            call.cancel()
            reading.cancel()
        await reading
