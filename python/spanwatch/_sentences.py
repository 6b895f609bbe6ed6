"""The server's rule for where sentences end. A report says only how far they have settled."""

from collections.abc import Iterator

WHITESPACE = " \t\r\n"
STOPS = ".!?…؟।۔"
CLOSERS = "\"')]”’»*"
FULL_WIDTH_STOPS = "。！？"
MIN_BYTES, SOFT_MAX_BYTES, HARD_MAX_BYTES = 16, 320, 400


def sentences(text: str) -> Iterator[str]:
    start, size, after_stop = 0, 0, False
    for index, next_ in enumerate(text):
        at_space = next_ in WHITESPACE and (after_stop or next_ == "\n" or size >= SOFT_MAX_BYTES)
        is_forced = text[index - 1] in FULL_WIDTH_STOPS or size >= HARD_MAX_BYTES
        if size >= MIN_BYTES and (at_space or is_forced):
            yield text[start:index]
            start, size = index, 0
        size += len(next_.encode())
        after_stop = next_ in STOPS or (after_stop and next_ in CLOSERS)
    if text:
        yield text[start:]
