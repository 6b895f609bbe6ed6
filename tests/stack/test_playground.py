"""The playground, in headless Chromium."""

from chats import SOURCE
from gateways import HTTP, spanwatch
from playwright.sync_api import expect
from processes import TINY_MODELS

TINY = "--model", TINY_MODELS / "xlm-roberta"


def stream(page, outcome="Done"):
    page.get_by_role("button", name="Stream the answer").click()
    expect(page.locator("#status")).to_have_text(outcome)


def test_flags_are_provisional_and_then_settle(server, page):
    page.goto(server.url)
    page.evaluate("""() => new MutationObserver(() => {
        window.sawProvisional ||= !!document.querySelector("mark:not(.settled)");
    }).observe(document.getElementById("output"), { childList: true })""")
    stream(page)
    assert page.evaluate("window.sawProvisional")
    expect(page.locator("mark:not(.settled)")).to_have_count(0)
    expect(page.locator("#lag")).to_contain_text("ms")

    explanation = page.locator("#explanations li", has_text="1947")
    expect(explanation.locator("small")).to_have_text("contradicted")
    expect(explanation.locator("blockquote")).to_contain_text("1931")

    year = page.locator("mark", has_text="1947")
    tooltip = "mark => getComputedStyle(mark, '::after').content"
    assert year.evaluate(tooltip) == "none"
    year.hover()
    assert year.evaluate(tooltip).endswith(' settled"')


def test_each_example_shows_the_spans_of_check(server, page):
    page.goto(server.url)
    for button in page.locator("#examples button").all():
        button.click()
        stream(page)
        context, prompt, answer = map(page.input_value, ["#context", "#question", "#answer"])
        spans = server.check(context=[context], prompt=prompt, answer=answer)["spans"]
        assert page.locator("mark").all_text_contents() == [span["text"] for span in spans] != []
        assert page.text_content("#output") == answer


def test_markup_stays_text_and_the_slider_checks_again(server, page):
    answer = '🔭 <b>It opened</b> in <img src=x onerror="oops()"> 1950.\n<script>oops()</script>'
    page.goto(server.url)
    context = f"<i>{SOURCE}</i>"
    page.fill("#context", context)
    page.fill("#answer", answer)
    stream(page)
    for threshold in ["0.01", "0.99"]:
        request = {"context": [context], "prompt": page.input_value("#question"), "answer": answer}
        spans = server.check(**request, threshold=float(threshold))["spans"]
        page.fill("#threshold", threshold)
        expect(page.locator("mark")).to_have_text([span["text"] for span in spans])
        assert page.text_content("#output") == answer
        expect(
            page.locator("#output :not(mark, span), #explanations :is(i, b, img)")
        ).to_have_count(0)


def test_it_asks_for_the_token(page, tmp_path):
    (tmp_path / "token").write_text("0123456789abcdef")
    with spanwatch(*TINY, settings=f'token_file = "{tmp_path}/token"') as server:
        page.goto(server.url)
        page.fill("#answer", "Yes.")
        stream(page, "Failed")
        expect(page.locator("#notice")).to_contain_text("token is missing")
        page.fill("#token", "0123456789abcdef")
        stream(page)


def test_it_can_be_switched_off():
    with spanwatch(*TINY, settings="playground = false") as server:
        assert HTTP.get(server.url).status_code == 404
        assert HTTP.post(f"{server.url}/playground/replay").status_code == 404
