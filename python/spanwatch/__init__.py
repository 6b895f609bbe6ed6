"""Flags the spans of a streaming LLM answer that its prompt does not support."""

from ._client import AsyncClient, Client
from ._local import local
from ._types import Error, Evidence, Options, Piece, Report, Span, Token

__all__ = [
    "AsyncClient",
    "Client",
    "Error",
    "Evidence",
    "Options",
    "Piece",
    "Report",
    "Span",
    "Token",
    "local",
]
