"""One conversation in each API, read by the providers' own clients."""

import re
from dataclasses import dataclass, field

import anthropic
import openai
from anthropic.lib.streaming._messages import accumulate_event
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.lib.streaming.responses import ResponseStreamState

APIS = ["completions", "responses", "messages"]
SYSTEM, QUESTION = "Answer briefly.", "Tell me about the café."
SOURCE = "The Café Zoë opened in 1889. It has 40 seats and is closed on Mondays."
GOOD = "The Café Zoë has 40 seats."
WRONG = " It opened in 1950."
LAST = " It is closed on Mondays."
CLEAN = GOOD + " It opened in 1889." + LAST
FLAWED = GOOD + WRONG + LAST


def chunks(text):
    """Word by word, with each year cut in two, and the end of a sentence inside a chunk."""
    return re.findall(r" 1[89]|\. \w+|\s*[^\s.]+|\.|\s+", text)


def check(server, answer):
    return server.check(prompt=QUESTION, context=[SOURCE, SYSTEM], answer=answer)


def request(api, source=SOURCE):
    """With `source` as a tool's result. With None, the system prompt has the facts."""
    system = SYSTEM if source else f"{SYSTEM} {SOURCE}"
    turns = [{"role": "user", "content": QUESTION}]
    if api == "completions":
        call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
        result = {"role": "tool", "tool_call_id": "c", "content": source}
        turns += [{"role": "assistant", "tool_calls": [call]}, result] if source else []
        return {"model": "gpt", "messages": [{"role": "system", "content": system}, *turns]}
    if api == "responses":
        call = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}
        result = {"type": "function_call_output", "call_id": "c", "output": source}
        turns += [call, result] if source else []
        return {"model": "gpt", "instructions": system, "input": turns}
    call = {
        "role": "assistant",
        "content": [{"type": "tool_use", "id": "c", "name": "f", "input": {}}],
    }
    result = {
        "role": "user",
        "content": [{"type": "tool_result", "tool_use_id": "c", "content": source}],
    }
    turns += [call, result] if source else []
    return {"model": "claude", "max_tokens": 99, "system": system, "messages": turns}


@dataclass
class Reply:
    # These two have an entry for each choice.
    texts: list[str] = field(default_factory=list)
    filtered: list[bool] = field(default_factory=list)
    notes: list[dict] = field(default_factory=list)
    request_id: str = ""


def ask(url, api, stream, source=SOURCE, **options):
    """Streams go through the clients' accumulators, which also check the order of events."""
    library, base = (anthropic, url) if api == "messages" else (openai, f"{url}/v1")
    reply = Reply()

    def note_id(response):
        headers = response.headers
        reply.request_id = headers.get("x-litellm-call-id") or headers.get("x-request-id")

    http = library.DefaultHttpxClient(trust_env=False, event_hooks={"response": [note_id]})
    client = library.Client(base_url=base, api_key="sk-test", max_retries=0, http_client=http)
    with client:
        read = {"completions": completions, "responses": responses, "messages": messages}[api]
        read(client, request(api, source) | options, stream, reply)
    return reply


def notes(payload):
    return getattr(payload, "spanwatch", [])


def completions(client, body, stream, reply):
    if stream:
        state = ChatCompletionStreamState()
        for chunk in client.chat.completions.create(**body, stream=True):
            state.handle_chunk(chunk)
            reply.notes += notes(chunk)
        whole = state.current_completion_snapshot
    else:
        whole = client.chat.completions.create(**body)
        reply.notes = notes(whole)
    assert all(choice.finish_reason for choice in whole.choices)
    reply.texts = [choice.message.content or "" for choice in whole.choices]
    reply.filtered = [choice.finish_reason == "content_filter" for choice in whole.choices]


def responses(client, body, stream, reply):
    if stream:
        state = ResponseStreamState(input_tools=openai.omit, text_format=openai.omit)
        events = list(client.responses.create(**body, stream=True))
        for event in events:
            state.handle_event(event)
            reply.notes += notes(event)
        whole = events[-1].response
        if whole.status == "failed":
            raise openai.OpenAIError(whole.error.message)
        deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
        assert "".join(deltas) == whole.output_text
    else:
        whole = client.responses.create(**body)
        reply.notes = notes(whole)
    reply.texts = [whole.output_text]
    reply.filtered = [
        whole.status == "incomplete" and whole.incomplete_details.reason == "content_filter"
    ]


def messages(client, body, stream, reply):
    if stream:
        whole, buffers = None, {}
        for event in client.messages.create(**body, stream=True):
            whole = accumulate_event(event=event, current_snapshot=whole, json_bufs=buffers)
            reply.notes += notes(event)
        assert event.type == "message_stop"
    else:
        whole = client.messages.create(**body)
        reply.notes = notes(whole)
    assert whole.stop_reason
    reply.texts = ["".join(block.text for block in whole.content if block.type == "text")]
    reply.filtered = [whole.stop_reason == "refusal"]
