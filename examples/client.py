"""Stream an answer through spanwatch: python examples/client.py [HOST:PORT]"""

import sys
import time
from collections.abc import Iterator
from pathlib import Path

# In a checkout, the package need not be installed.
sys.path.append(str(Path(__file__).resolve().parent.parent / "python"))

import spanwatch

CONTEXT = "The Corvin Observatory was completed in 1931. Its telescope has a 60 cm mirror."
ANSWER = "The observatory was completed in 1947 and has a 60 cm mirror."


def words() -> Iterator[str]:
    for word in ANSWER.split():
        yield word + " "
        time.sleep(0.2)  # the pace of a slow LLM


with spanwatch.Client(*sys.argv[1:]) as client:
    for piece in client.stream(words(), prompt="When was it built?", context=CONTEXT):
        for span in piece.spans:
            state = "final" if span.settled else "provisional"
            print(f"{state} {span.text!r} at {span.start}..{span.end}, score {span.score:.2f}")
