from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Judgement(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    JUDGEMENT_UNSPECIFIED: _ClassVar[Judgement]
    JUDGEMENT_CLEAN: _ClassVar[Judgement]
    JUDGEMENT_WRONG: _ClassVar[Judgement]

class SpanKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    SPAN_KIND_UNSPECIFIED: _ClassVar[SpanKind]
    SPAN_KIND_CONTRADICTED: _ClassVar[SpanKind]
    SPAN_KIND_UNSUPPORTED: _ClassVar[SpanKind]

class Coverage(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    COVERAGE_UNSPECIFIED: _ClassVar[Coverage]
    COVERAGE_FULL: _ClassVar[Coverage]
    COVERAGE_PARTIAL: _ClassVar[Coverage]
    COVERAGE_NONE: _ClassVar[Coverage]
JUDGEMENT_UNSPECIFIED: Judgement
JUDGEMENT_CLEAN: Judgement
JUDGEMENT_WRONG: Judgement
SPAN_KIND_UNSPECIFIED: SpanKind
SPAN_KIND_CONTRADICTED: SpanKind
SPAN_KIND_UNSUPPORTED: SpanKind
COVERAGE_UNSPECIFIED: Coverage
COVERAGE_FULL: Coverage
COVERAGE_PARTIAL: Coverage
COVERAGE_NONE: Coverage

class VerifyRequest(_message.Message):
    __slots__ = ("start", "chunk")
    START_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    start: Start
    chunk: str
    def __init__(self, start: _Optional[_Union[Start, _Mapping]] = ..., chunk: _Optional[str] = ...) -> None: ...

class VerifyResponse(_message.Message):
    __slots__ = ("report",)
    REPORT_FIELD_NUMBER: _ClassVar[int]
    report: Report
    def __init__(self, report: _Optional[_Union[Report, _Mapping]] = ...) -> None: ...

class CheckRequest(_message.Message):
    __slots__ = ("start", "answer")
    START_FIELD_NUMBER: _ClassVar[int]
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    start: Start
    answer: str
    def __init__(self, start: _Optional[_Union[Start, _Mapping]] = ..., answer: _Optional[str] = ...) -> None: ...

class CheckResponse(_message.Message):
    __slots__ = ("report",)
    REPORT_FIELD_NUMBER: _ClassVar[int]
    report: Report
    def __init__(self, report: _Optional[_Union[Report, _Mapping]] = ...) -> None: ...

class FeedbackRequest(_message.Message):
    __slots__ = ("request_id", "judgement", "spans", "answer")
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    JUDGEMENT_FIELD_NUMBER: _ClassVar[int]
    SPANS_FIELD_NUMBER: _ClassVar[int]
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    request_id: str
    judgement: Judgement
    spans: _containers.RepeatedCompositeFieldContainer[Label]
    answer: str
    def __init__(self, request_id: _Optional[str] = ..., judgement: _Optional[_Union[Judgement, str]] = ..., spans: _Optional[_Iterable[_Union[Label, _Mapping]]] = ..., answer: _Optional[str] = ...) -> None: ...

class FeedbackResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Label(_message.Message):
    __slots__ = ("start", "end")
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    start: int
    end: int
    def __init__(self, start: _Optional[int] = ..., end: _Optional[int] = ...) -> None: ...

class Start(_message.Message):
    __slots__ = ("prompt", "context", "model", "threshold", "language", "request_id", "token_scores", "settled_only", "cache_salt", "evidence")
    PROMPT_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    LANGUAGE_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    TOKEN_SCORES_FIELD_NUMBER: _ClassVar[int]
    SETTLED_ONLY_FIELD_NUMBER: _ClassVar[int]
    CACHE_SALT_FIELD_NUMBER: _ClassVar[int]
    EVIDENCE_FIELD_NUMBER: _ClassVar[int]
    prompt: str
    context: _containers.RepeatedScalarFieldContainer[str]
    model: str
    threshold: float
    language: str
    request_id: str
    token_scores: bool
    settled_only: bool
    cache_salt: str
    evidence: bool
    def __init__(self, prompt: _Optional[str] = ..., context: _Optional[_Iterable[str]] = ..., model: _Optional[str] = ..., threshold: _Optional[float] = ..., language: _Optional[str] = ..., request_id: _Optional[str] = ..., token_scores: bool = ..., settled_only: bool = ..., cache_salt: _Optional[str] = ..., evidence: bool = ...) -> None: ...

class Report(_message.Message):
    __slots__ = ("spans", "received_bytes", "scored_bytes", "settled_bytes", "done", "risk", "coverage", "reason", "closed_book", "model", "model_digest", "request_id", "tokens", "threshold", "block_threshold")
    SPANS_FIELD_NUMBER: _ClassVar[int]
    RECEIVED_BYTES_FIELD_NUMBER: _ClassVar[int]
    SCORED_BYTES_FIELD_NUMBER: _ClassVar[int]
    SETTLED_BYTES_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    RISK_FIELD_NUMBER: _ClassVar[int]
    COVERAGE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    CLOSED_BOOK_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    MODEL_DIGEST_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    BLOCK_THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    spans: _containers.RepeatedCompositeFieldContainer[Span]
    received_bytes: int
    scored_bytes: int
    settled_bytes: int
    done: bool
    risk: float
    coverage: Coverage
    reason: str
    closed_book: bool
    model: str
    model_digest: str
    request_id: str
    tokens: _containers.RepeatedCompositeFieldContainer[Token]
    threshold: float
    block_threshold: float
    def __init__(self, spans: _Optional[_Iterable[_Union[Span, _Mapping]]] = ..., received_bytes: _Optional[int] = ..., scored_bytes: _Optional[int] = ..., settled_bytes: _Optional[int] = ..., done: bool = ..., risk: _Optional[float] = ..., coverage: _Optional[_Union[Coverage, str]] = ..., reason: _Optional[str] = ..., closed_book: bool = ..., model: _Optional[str] = ..., model_digest: _Optional[str] = ..., request_id: _Optional[str] = ..., tokens: _Optional[_Iterable[_Union[Token, _Mapping]]] = ..., threshold: _Optional[float] = ..., block_threshold: _Optional[float] = ...) -> None: ...

class Span(_message.Message):
    __slots__ = ("start", "end", "start_byte", "end_byte", "text", "score", "settled", "kind", "evidence")
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    START_BYTE_FIELD_NUMBER: _ClassVar[int]
    END_BYTE_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    SETTLED_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    EVIDENCE_FIELD_NUMBER: _ClassVar[int]
    start: int
    end: int
    start_byte: int
    end_byte: int
    text: str
    score: float
    settled: bool
    kind: SpanKind
    evidence: Evidence
    def __init__(self, start: _Optional[int] = ..., end: _Optional[int] = ..., start_byte: _Optional[int] = ..., end_byte: _Optional[int] = ..., text: _Optional[str] = ..., score: _Optional[float] = ..., settled: bool = ..., kind: _Optional[_Union[SpanKind, str]] = ..., evidence: _Optional[_Union[Evidence, _Mapping]] = ...) -> None: ...

class Evidence(_message.Message):
    __slots__ = ("context", "start", "end", "start_byte", "end_byte", "text")
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    START_BYTE_FIELD_NUMBER: _ClassVar[int]
    END_BYTE_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    context: int
    start: int
    end: int
    start_byte: int
    end_byte: int
    text: str
    def __init__(self, context: _Optional[int] = ..., start: _Optional[int] = ..., end: _Optional[int] = ..., start_byte: _Optional[int] = ..., end_byte: _Optional[int] = ..., text: _Optional[str] = ...) -> None: ...

class Token(_message.Message):
    __slots__ = ("start", "end", "start_byte", "end_byte", "probability", "settled", "id")
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    START_BYTE_FIELD_NUMBER: _ClassVar[int]
    END_BYTE_FIELD_NUMBER: _ClassVar[int]
    PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    SETTLED_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    start: int
    end: int
    start_byte: int
    end_byte: int
    probability: float
    settled: bool
    id: int
    def __init__(self, start: _Optional[int] = ..., end: _Optional[int] = ..., start_byte: _Optional[int] = ..., end_byte: _Optional[int] = ..., probability: _Optional[float] = ..., settled: bool = ..., id: _Optional[int] = ...) -> None: ...
