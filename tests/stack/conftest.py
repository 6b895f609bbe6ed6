"""What the tests of gateways and of HTTP share."""

import shutil

import pytest
from gateways import litellm, spanwatch
from installation import build_wheels
from playwright.sync_api import expect, sync_playwright
from upstream import scripted_upstream

expect.set_options(timeout=30_000)

# A test picks one with the Host header.
ROUTES = """
[[routes]]
host = "retrieval.test"
policy = "enforce"
retrieval = true
[[routes]]
host = "lenient.test"
policy = "enforce"
block_threshold = 1
[[routes]]
host = "contradictions.test"
policy = "enforce"
block_threshold = 0.5
contradictions_only = true
[[routes]]
host = "any-kind.test"
policy = "enforce"
block_threshold = 0.5
[[routes]]
host = "evidence.test"
policy = "annotate"
evidence = true
[[routes]]
host = "agent.test"
policy = "enforce"
tool_calls = true
[[routes]]
host = "unsampled.test"
policy = "enforce"
sample_rate = 0
[[routes]]
host = "closed.test"
policy = "enforce"
fail_closed = true
[[routes]]
host = "hasty-open.test"
policy = "enforce"
deadline_ms = 1
[[routes]]
host = "hasty-closed.test"
policy = "enforce"
deadline_ms = 1
fail_closed = true
[[routes]]
host = "hasty-annotate.test"
policy = "annotate"
deadline_ms = 1
"""


@pytest.fixture(scope="session")
def server(upstream):
    """The default detector."""
    with spanwatch(routes=ROUTES, upstream=upstream.url) as server:
        yield server


@pytest.fixture(scope="session")
def upstream():
    with scripted_upstream() as upstream:
        yield upstream


@pytest.fixture(scope="session")
def streaming(server, upstream):
    """LiteLLM with the guardrail class."""
    with litellm("streaming", upstream.port, server) as url:
        yield url


@pytest.fixture(scope="session")
def wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    build_wheels(folder)
    return folder


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    page, faults = browser.new_page(viewport={"width": 1120, "height": 650}), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or faults.append(sent))
    yield page
    page.close()
    assert faults == []
