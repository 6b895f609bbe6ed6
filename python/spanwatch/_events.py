"""Finds the answer's text in the events of OpenAI's and Anthropic's streams."""

from collections.abc import Mapping


def text_of(event: object) -> str:
    """Empty for reasoning, tool calls and every other event that adds nothing to the answer."""
    if isinstance(event, str):
        return event
    match field(event, "type"), field(event, "choices"):
        case _, [*choices]:
            if any(field(choice, "index") for choice in choices):
                raise ValueError("only a stream with one choice can be checked")
            return "".join(text(choice, "delta", "content") for choice in choices)
        # OpenAI's `chat.completions.stream()` wraps each chunk.
        case "chunk", _:
            return text_of(field(event, "chunk"))
        case "response.output_text.delta", _:
            return text(event, "delta")
        case "content_block_start", _:
            return text(event, "content_block", "text")
        case "content_block_delta", _:
            return text(event, "delta", "text")
        case str(), _:
            return ""
    raise TypeError(
        f"a stream must yield strings, or OpenAI's or Anthropic's events, not {type(event).__name__}"
    )


def field(value: object, name: str) -> object:
    return value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)


def text(value: object, *path: str) -> str:
    for name in path:
        value = field(value, name)
    if not isinstance(value, str | None):
        raise TypeError(f"an event's {'.'.join(path)} must be text, not {type(value).__name__}")
    return value or ""
