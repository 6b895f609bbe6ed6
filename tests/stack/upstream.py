"""A scripted LLM that speaks the three chat APIs."""

import asyncio
import gzip
import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field

from aiohttp import web
from processes import free_port

PATHS = {
    "completions": "/v1/chat/completions",
    "responses": "/v1/responses",
    "messages": "/v1/messages",
}
# Neither may be taken for answer text.
REASONING = "Perhaps it opened in 1066, or on the Moon. "
ARGUMENTS = '{"city": "Atlantis, founded in 1066."}'


@dataclass
class Script:
    """What the next requests are answered with."""

    # The chunks of each choice. Only Chat Completions has more than one.
    answers: list[list[str]]
    calls_tool: bool = False
    arguments: str = ARGUMENTS
    # Turns the body's events into the pieces that are written.
    rewrite: object = None
    # The body stops before the first piece that holds this, until `resume` is set.
    pause_at: bytes | None = None
    resume: threading.Event = field(default_factory=threading.Event)
    # The connection closes in place of the first piece that holds this.
    hang_up_at: bytes | None = None
    seconds_to_think: float = 0
    seconds_apart: float = 0
    status: int = 200
    is_gzipped: bool = False
    # What the upstream saw and did.
    requests: list[bytes] = field(default_factory=list)
    sent: bytes = b""
    open_requests: int = 0


def completions(script):
    envelope = {"id": "chatcmpl-1", "created": 1, "model": "gpt-4o-mini"}
    call = {
        "id": "call_1",
        "type": "function",
        "function": {"name": "f", "arguments": script.arguments},
    }
    reason = "tool_calls" if script.calls_tool else "stop"
    calls = {"tool_calls": [{"index": 0, **call}]} if script.calls_tool else {}

    def choice(index, chunks):
        deltas = [{"role": "assistant", "content": ""}, {"reasoning_content": REASONING}]
        deltas += [{"content": chunk} for chunk in chunks] + [calls] * script.calls_tool
        steps = [{"index": index, "delta": delta, "finish_reason": None} for delta in deltas]
        return [*steps, {"index": index, "delta": {}, "finish_reason": reason}]

    steps = [step for each in enumerate(script.answers) for step in enumerate(choice(*each))]
    events = [
        (None, {**envelope, "object": "chat.completion.chunk", "choices": [step]})
        for _, step in sorted(steps, key=lambda step: step[0])
    ]
    choices = [
        {
            "index": index,
            "message": {"role": "assistant", "content": "".join(chunks), **calls},
            "finish_reason": reason,
        }
        for index, chunks in enumerate(script.answers)
    ]
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
    whole = {**envelope, "object": "chat.completion", "choices": choices, "usage": usage}
    return [*events, (None, "[DONE]")], whole


def responses(script):
    (chunks,) = script.answers
    part = {"type": "output_text", "text": "".join(chunks), "annotations": [], "logprobs": []}
    thought = {"type": "reasoning", "id": "rs_1", "summary": []}
    thought["content"] = [{"type": "reasoning_text", "text": REASONING}]
    message = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
    message["content"] = [part]
    call = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "f"}
    call["arguments"] = script.arguments
    whole = {"id": "resp_1", "object": "response", "created_at": 1, "model": "gpt-4o-mini"}
    whole |= {"status": "completed", "output": [thought, message] + [call] * script.calls_tool}
    whole |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    at = {"item_id": "msg_1", "output_index": 1, "content_index": 0}
    steps = [
        ("created", {"response": whole | {"status": "in_progress", "output": []}}),
        ("output_item.added", {"output_index": 0, "item": thought}),
        ("reasoning_text.delta", at | {"item_id": "rs_1", "output_index": 0, "delta": REASONING}),
        ("output_item.done", {"output_index": 0, "item": thought}),
        ("output_item.added", {"output_index": 1, "item": message | {"content": []}}),
        ("content_part.added", at | {"part": part | {"text": ""}}),
        *[("output_text.delta", at | {"delta": chunk, "logprobs": []}) for chunk in chunks],
        ("output_text.done", at | {"text": part["text"], "logprobs": []}),
        ("content_part.done", at | {"part": part}),
        ("output_item.done", {"output_index": 1, "item": message}),
    ]
    if script.calls_tool:
        at = {"item_id": "fc_1", "output_index": 2}
        steps += [
            ("output_item.added", {"output_index": 2, "item": call | {"arguments": ""}}),
            ("function_call_arguments.delta", at | {"delta": script.arguments}),
            ("output_item.done", {"output_index": 2, "item": call}),
        ]
    steps.append(("completed", {"response": whole}))
    return [
        (f"response.{name}", {"type": f"response.{name}", "sequence_number": number, **step})
        for number, (name, step) in enumerate(steps)
    ], whole


def messages(script):
    (chunks,) = script.answers
    thought = {"type": "thinking", "thinking": REASONING, "signature": "s"}
    text = {"type": "text", "text": "".join(chunks)}
    call = {"type": "tool_use", "id": "toolu_1", "name": "f", "input": json.loads(script.arguments)}
    ending = {"stop_reason": "tool_use" if script.calls_tool else "end_turn", "stop_sequence": None}
    whole = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude-haiku-4-5"}
    whole |= {"content": [thought, text] + [call] * script.calls_tool, **ending}
    whole |= {"usage": {"input_tokens": 1, "output_tokens": 1}}
    blocks = [
        (thought | {"thinking": ""}, [{"type": "thinking_delta", "thinking": REASONING}]),
        (text | {"text": ""}, [{"type": "text_delta", "text": chunk} for chunk in chunks]),
        (call | {"input": {}}, [{"type": "input_json_delta", "partial_json": script.arguments}]),
    ]
    steps = [("message_start", {"message": whole | {"content": [], "stop_reason": None}})]
    for index, (block, deltas) in enumerate(blocks[: 2 + script.calls_tool]):
        steps += [("content_block_start", {"index": index, "content_block": block}), ("ping", {})]
        steps += [("content_block_delta", {"index": index, "delta": delta}) for delta in deltas]
        steps += [("content_block_stop", {"index": index})]
    steps += [("message_delta", {"delta": ending, "usage": {"output_tokens": 9}})]
    return [(name, {"type": name, **step}) for name, step in [*steps, ("message_stop", {})]], whole


def encode(name, data):
    data = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
    return (f"event: {name}\n" * bool(name) + f"data: {data}\n\n").encode()


async def echo(request):
    """Answers any other path with the request, under the status that its query names."""
    seen = {"method": request.method, "path": request.raw_path, "body": await request.text()}
    seen["headers"] = {name.lower(): value for name, value in request.headers.items()}
    status, headers = (
        int(request.query.get("status", 200)),
        {"location": "/moved", "retry-after": "7"},
    )
    return web.json_response(seen, status=status, headers=headers)


class Upstream:
    def __init__(self, port):
        self.port = port
        self.url = f"http://127.0.0.1:{self.port}"
        self.script = None

    def plays(self, *answers, **options):
        self.script = Script(list(answers), **options)
        return self.script

    async def answer(self, request):
        if request.method != "POST" or not request.path.endswith(tuple(PATHS.values())):
            return await echo(request)
        script = self.script
        script.open_requests += 1
        try:
            return await self.chat(request, script)
        finally:
            script.open_requests -= 1

    async def chat(self, request, script):
        body = await request.read()
        script.requests.append(body)
        write = {"completions": completions, "responses": responses, "messages": messages}
        events, whole = write[request.path.rsplit("/")[-1]](script)
        is_stream = json.loads(body).get("stream")
        pieces = [encode(*event) for event in events] if is_stream else [json.dumps(whole).encode()]
        pieces = script.rewrite(pieces) if script.rewrite else pieces
        script.sent = b"".join(pieces)

        response = web.StreamResponse(status=script.status)
        response.content_type = "text/event-stream" if is_stream else "application/json"
        if script.is_gzipped:
            pieces, response.headers["content-encoding"] = [gzip.compress(script.sent)], "gzip"
        if not is_stream:
            response.content_length = sum(map(len, pieces))
        await asyncio.sleep(script.seconds_to_think)
        await response.prepare(request)
        for piece in pieces:
            while script.pause_at and script.pause_at in piece and not script.resume.is_set():
                await asyncio.sleep(0.01)
            if script.hang_up_at and script.hang_up_at in piece:
                request.transport.close()
                break
            await response.write(piece)
            await asyncio.sleep(script.seconds_apart)
        return response


@contextmanager
def scripted_upstream(port=None):
    upstream, loop = Upstream(port or free_port()), asyncio.new_event_loop()
    app = web.Application(client_max_size=64 << 20)
    app.router.add_route("*", "/{path:.*}", upstream.answer)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", upstream.port, backlog=2048).start())
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield upstream
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
