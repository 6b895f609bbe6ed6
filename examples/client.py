"""Stream an answer through spanwatch: python examples/client.py [HOST:PORT]"""

import sys
import time
from collections.abc import Iterator
from pathlib import Path

import grpc

# grpcio-tools compiles the proto on import, and looks for it on sys.path.
sys.path.append(str(Path(__file__).resolve().parent.parent / "proto"))
messages, services = grpc.protos_and_services("spanwatch/v1/verifier.proto")

CONTEXT = "The Corvin Observatory was completed in 1931. Its telescope has a 60 cm mirror."
ANSWER = "The observatory was completed in 1947 and has a 60 cm mirror."


def requests() -> Iterator[object]:
    start = messages.Start(prompt="When was it built?", context=[CONTEXT])
    yield messages.VerifyRequest(start=start)
    for word in ANSWER.split():
        yield messages.VerifyRequest(chunk=word + " ")
        time.sleep(0.2)  # the pace of a slow LLM


with grpc.insecure_channel(sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:50051") as channel:
    for response in services.VerifierStub(channel).Verify(requests()):
        report = response.report
        for span in report.spans:
            state = "final" if report.done else "settled" if span.settled else "provisional"
            print(f"{state} {span.text!r} at {span.start}..{span.end}, score {span.score:.2f}")
