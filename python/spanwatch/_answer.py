"""One streamed answer: events and reports in, requests and pieces out. It does no I/O."""

from collections import deque
from collections.abc import Iterator

from . import _wire
from ._events import text_of
from ._sentences import sentences
from ._types import Error, Options, Piece, Span
from .v1 import verifier_pb2 as pb


class Answer:
    def __init__(self, options: Options, *, holds_back: bool) -> None:
        self.start = pb.VerifyRequest(start=_wire.start(options, settled_only=holds_back))
        self._holds_back = holds_back
        # In UTF-8, which reports count in. A deque, since another thread may be appending.
        self._unreleased = deque[bytes]()
        self._released_bytes = self._released_characters = self._settled_bytes = 0

    def requests(self, event: object) -> Iterator[pb.VerifyRequest]:
        if text := text_of(event):
            self._unreleased.append(text.encode())
            yield pb.VerifyRequest(chunk=text)

    def pieces(self, report: pb.Report) -> Iterator[Piece]:
        # The last report repeats what has settled before.
        new = (span for span in report.spans if span.start_byte >= self._settled_bytes)
        spans = deque(map(_wire.span, new))
        self._settled_bytes, start = report.settled_bytes, self._released_characters
        if not self._holds_back:
            yield piece(self._release(report.received_bytes), start, tuple(spans), report)
            return
        # A pair model may end with text that it has left out, and that never settles.
        text = self._release(report.received_bytes if report.done else report.settled_bytes)
        for sentence in sentences(text):
            own = []
            while spans and spans[0].start < start + len(sentence):
                own.append(spans.popleft())
            yield piece(sentence, start, tuple(own), report)
            start += len(sentence)

    def unchecked_rest(self, error: Error) -> Piece:
        return Piece(
            text=b"".join(self._unreleased).decode(),
            start=self._released_characters,
            spans=(),
            should_block=False,
            coverage="none",
            reason=str(error),
        )

    def _release(self, end_byte: int) -> str:
        released = bytearray()
        while (wanted := end_byte - self._released_bytes - len(released)) > 0:
            chunk = self._unreleased.popleft()
            released += chunk[:wanted]
            if len(chunk) > wanted:
                self._unreleased.appendleft(chunk[wanted:])
        text = released.decode()
        self._released_bytes += len(released)
        self._released_characters += len(text)
        return text


def piece(text: str, start: int, spans: tuple[Span, ...], report: pb.Report) -> Piece:
    return Piece(
        text=text,
        start=start,
        spans=spans,
        should_block=any(span.settled and span.score > report.block_threshold for span in spans),
        coverage=_wire.coverage(report),
        reason=report.reason,
    )
