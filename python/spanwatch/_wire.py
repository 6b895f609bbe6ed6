"""Converts between the client's types and the gRPC messages."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import grpc

from ._types import Coverage, Error, Evidence, Kind, Options, Report, Span, Token
from .v1 import verifier_pb2 as pb

COVERAGES: dict[int, Coverage] = {pb.COVERAGE_FULL: "full", pb.COVERAGE_PARTIAL: "partial"}
KINDS: dict[int, Kind] = {
    pb.SPAN_KIND_CONTRADICTED: "contradicted",
    pb.SPAN_KIND_UNSUPPORTED: "unsupported",
}
JUDGEMENTS = {"clean": pb.JUDGEMENT_CLEAN, "wrong": pb.JUDGEMENT_WRONG}


def start(options: Options, *, settled_only: bool = False) -> pb.Start:
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"unknown options: {', '.join(sorted(unknown))}")
    if isinstance(context := options.get("context"), str):
        options = options | {"context": [context]}
    return pb.Start(**options, settled_only=settled_only)


def feedback(
    request_id: str, judgement: str, spans: Iterable[tuple[int, int]], answer: str
) -> pb.FeedbackRequest:
    if judgement not in JUDGEMENTS:
        raise ValueError(f'the judgement must be "clean" or "wrong", not {judgement!r}')
    labels = [pb.Label(start=start, end=end) for start, end in spans]
    return pb.FeedbackRequest(
        request_id=request_id, judgement=JUDGEMENTS[judgement], spans=labels, answer=answer
    )


def coverage(report: pb.Report) -> Coverage:
    return COVERAGES.get(report.coverage, "none")


def report(message: pb.Report) -> Report:
    return Report(
        spans=tuple(map(span, message.spans)),
        risk=message.risk,
        coverage=coverage(message),
        reason=message.reason,
        closed_book=message.closed_book,
        threshold=message.threshold,
        block_threshold=message.block_threshold,
        model=message.model,
        model_digest=message.model_digest,
        request_id=message.request_id,
        tokens=tuple(
            Token(start=token.start, end=token.end, probability=token.probability)
            for token in message.tokens
        ),
    )


def span(message: pb.Span) -> Span:
    return Span(
        start=message.start,
        end=message.end,
        text=message.text,
        score=message.score,
        settled=message.settled,
        kind=KINDS.get(message.kind),
        evidence=evidence(message.evidence) if message.HasField("evidence") else None,
    )


def evidence(message: pb.Evidence) -> Evidence:
    context = message.context if message.HasField("context") else None
    return Evidence(context=context, start=message.start, end=message.end, text=message.text)


@contextmanager
def errors() -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as cause:
        raise Error(cause.code().name, cause.details() or "") from None
