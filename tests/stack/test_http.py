"""The JSON routes, held to their OpenAPI file and to LettuceDetect's client."""

import json
import subprocess

import jsonschema
import openapi_spec_validator
import pytest
import yaml
from chats import FLAWED, QUESTION, SOURCE
from gateways import HTTP, spanwatch
from lettucedetect_api.client import LettuceClient
from processes import BINARY, TINY_MODELS

TOKEN = {"authorization": "Bearer 0123456789abcdef"}
CALLS = ["/v1/check", "/v1/lettucedetect/spans", "/v1/lettucedetect/token"]
CALLS += ["/beta/litellm_basic_guardrail_api", "/playground/replay", "/v1/feedback"]


@pytest.fixture(scope="module")
def spec(server):
    return yaml.safe_load(HTTP.get(f"{server.url}/openapi.yaml").text)


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    token = tmp_path_factory.mktemp("access") / "token"
    token.write_text("0123456789abcdef")
    settings = f'token_file = "{token}"\nmax_answer_bytes = 100\nmax_message_bytes = 5000'
    with spanwatch("--model", TINY_MODELS / "xlm-roberta", settings=settings) as server:
        yield server


def conform(spec, described, value):
    schema = described["content"]["application/json"]["schema"]
    jsonschema.validate(value, {"components": spec["components"], **schema})


def test_each_example_in_the_openapi_file_gets_the_response_that_it_describes(server, spec):
    openapi_spec_validator.validate(spec)
    for path, operation in ((path, item["post"]) for path, item in spec["paths"].items()):
        body = operation["requestBody"]
        body = spec["components"]["requestBodies"]["Lettuce"] if "$ref" in body else body
        example = body["content"]["application/json"]["example"]
        example = example | {"token_scores": True} if path == "/v1/check" else example
        conform(spec, body, example)
        reply = HTTP.post(server.url + path, json=example)
        if path == "/v1/feedback":
            conform(spec, spec["components"]["responses"]["Error"], reply.json())
            assert "capture_file" in reply.text
            continue
        conform(spec, operation["responses"]["200"], reply.json())
        assert "1947" in reply.text


def test_check_gives_the_report_of_grpc(server, spec):
    command = [BINARY, "check", "--server", f"127.0.0.1:{server.grpc_port}"]
    command += ["--context", SOURCE, "--prompt", QUESTION, "--answer", FLAWED]
    expected = json.loads(subprocess.run(command, capture_output=True).stdout)
    assert server.check(context=[SOURCE], prompt=QUESTION, answer=FLAWED) == expected
    assert list(expected) == spec["components"]["schemas"]["Report"]["required"]


def test_lettucedetects_client_works_unchanged(server, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    client, answer = LettuceClient(server.url), FLAWED + " 🔭"
    spans = client.detect_spans([SOURCE], QUESTION, answer).predictions
    assert (answer[spans[0].start : spans[0].end], spans[0].text) == ("1950", "1950")
    tokens = client.detect_token([SOURCE], QUESTION, answer).predictions
    assert "".join(token.token for token in tokens) == answer
    assert max(tokens, key=lambda token: token.hallucination_score).token == " 1950"


@pytest.mark.parametrize(
    "body, status, cause",
    [
        (b"", 400, "EOF"),
        (b'{"answer": "secret"', 400, "line 1 column"),
        (b'{"answer": "secret \xff"}', 400, "unicode"),
        (b'["secret"]', 400, "must be an object"),
        (b"{}", 400, "missing field `answer`"),
        (b'{"answer": "a", "context": "secret, expected b"}', 400, "context: expected a sequence"),
        (b'{"answer": "a", "secret, expected": []}', 400, "unknown; expected one of `prompt`"),
        (b'{"answer": "a", "threshold": 2}', 400, "from 0 to 1"),
        (b'{"answer": "a", "model": "other"}', 404, "model"),
        (b'{"answer": "%s"}' % (b"secret " * 20), 413, "max_answer_bytes"),
        (b'{"answer": "%s"}' % (b"secret " * 2000), 413, "max_message_bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named_counted_and_never_quoted(guarded, spec, body, status, cause):
    with guarded.counts("streams_total", outcome="invalid"):
        reply = HTTP.post(f"{guarded.url}/v1/check", content=body, headers=TOKEN)
    conform(spec, spec["components"]["responses"]["Error"], reply.json())
    assert reply.status_code == status and cause in reply.text and "secret" not in reply.text


def test_a_file_saved_on_windows_is_read(guarded):
    body = '\ufeff{\r\n"answer": "Yes.",\r\n"prompt": null\r\n}\r\n'.encode()
    assert HTTP.post(f"{guarded.url}/v1/check", content=body, headers=TOKEN).json()["done"]


@pytest.mark.parametrize("path", CALLS)
def test_every_call_needs_the_token(guarded, path):
    def status(headers):
        return HTTP.post(guarded.url + path, json={}, headers=headers).status_code

    assert [status({}), status({"x-api-key": "wrong"})] == [401, 401]
    assert [status(TOKEN), status({"x-api-key": "0123456789abcdef"})] == [400, 400]


def test_the_listener_can_be_kept_to_metrics_and_probes():
    with spanwatch("--model", TINY_MODELS / "xlm-roberta", settings="http_api = false") as server:
        assert {HTTP.post(server.url + path).status_code for path in ["/", *CALLS]} == {404}
        assert server.metric("ready") == 1
