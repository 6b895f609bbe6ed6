"""What calls take and give. verifier.proto documents the fields of the same names."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypedDict

Coverage = Literal["full", "partial", "none"]
Kind = Literal["contradicted", "unsupported"]


class Error(Exception):
    """A call has failed. `code` names its gRPC status, such as "UNAVAILABLE"."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code, self.message = code, message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class Options(TypedDict, total=False):
    """The evidence for an answer, and how to judge it. A string as `context` is one passage."""

    prompt: str
    context: str | Sequence[str]
    model: str
    threshold: float
    language: str
    request_id: str
    cache_salt: str
    evidence: bool
    token_scores: bool


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """The sentence that bears on a span most. `context` is its passage, or None for the prompt."""

    context: int | None
    start: int
    end: int
    text: str


@dataclass(frozen=True, kw_only=True)
class Span:
    """Text that the prompt does not support: `answer[start:end]`."""

    start: int
    end: int
    text: str
    score: float
    settled: bool
    kind: Kind | None
    evidence: Evidence | None


@dataclass(frozen=True, kw_only=True)
class Token:
    start: int
    end: int
    probability: float


@dataclass(frozen=True, kw_only=True)
class Report:
    """The result for a whole answer. Below full `coverage`, a lack of spans does not mean clean."""

    spans: tuple[Span, ...]
    risk: float
    coverage: Coverage
    reason: str
    closed_book: bool
    threshold: float
    block_threshold: float
    model: str
    model_digest: str
    request_id: str
    tokens: tuple[Token, ...]


@dataclass(frozen=True, kw_only=True)
class Piece:
    """The next part of a streamed answer. The pieces' texts add up to the answer."""

    text: str
    start: int
    """Where `text` begins in the answer. Spans count from the answer's start too."""
    spans: tuple[Span, ...]
    """Those that have settled since the piece before, then all provisional ones."""
    should_block: bool
    """Whether a settled one of them scores above the model's `block_threshold`."""
    coverage: Coverage
    reason: str
    """Why `coverage` is not full."""
