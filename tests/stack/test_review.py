"""The review page in headless Chromium."""

import json

from chats import CLEAN, FLAWED, SOURCE
from gateways import HTTP, spanwatch
from playwright.sync_api import expect
from processes import TINY_MODELS

TINY = "--model", TINY_MODELS / "xlm-roberta"
HOSTILE = '🔭 <img src=x onerror="oops()"> \u202e<b>one</b> two\n<script>oops()</script>'


def capturing(folder):
    return f'capture_file = "{folder}/captures.db"\ncapture_rate = 1\n'


def labels(server):
    """The texts of each labelled answer's spans."""
    rows = HTTP.get(f"http://{server.admin}/review/rows").text.splitlines()
    return [
        [row["answer"][span["start"] : span["end"]] for span in row["spans"]]
        for row in map(json.loads, rows)
    ]


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def test_a_flag_is_shown_beside_its_passage_and_labelled_by_keyboard(page, tmp_path):
    with spanwatch(settings=capturing(tmp_path), has_admin=True) as server:
        context = ["The menu changes with the seasons.\n" * 40, SOURCE]
        reports = [server.check(context=context, answer=it) for it in (CLEAN, FLAWED, FLAWED)]
        assert "evidence" not in reports[1]["spans"][0]
        page.goto(f"http://{server.admin}")
        expect(page.locator("#answer mark")).to_have_text(["1950"])
        expect(page.locator("#evidence mark")).to_contain_text("1889")
        expect(page.locator("#evidence mark")).to_be_in_viewport()

        press(page, "a", "Shift+ArrowLeft", "Shift+ArrowLeft", "u", "j", "r", "j", "c")
        expect(page.locator("#labelled")).to_have_text("3 of 3")
        assert labels(server) == [[], [], ["in 1950"]]
        expect(page.locator("#precision")).to_have_text("50.0% (9.5 to 90.5)")
        expect(page.locator("#clean-flagged")).to_have_text("50.0% (9.5 to 90.5)")

        press(page, "s", "l", "ArrowRight")
        server.process.until(lambda: labels(server)[0] == ["Café Zoë"], seconds=10)
        press(page, "u", "u", "u", "u", "u")
        expect(page.locator("#labelled")).to_have_text("1 of 3")
        expect(page.locator("#status")).to_have_text("Not labelled")

        page.select_option("[name=state]", "")
        page.fill("[name=min_risk]", "0.5")
        press(page, "Tab")
        expect(page.locator("#matching")).to_have_text("2 answers match.")


def test_hostile_text_stays_text_and_labels_outlast_a_restart(page, tmp_path):
    (tmp_path / "token").write_text("0123456789abcdef")
    settings = capturing(tmp_path)
    guarded = f'{settings}admin_token_file = "{tmp_path}/token"'
    with spanwatch(*TINY, settings=guarded, has_admin=True) as server:
        request = {"context": [HOSTILE], "prompt": HOSTILE, "request_id": HOSTILE}
        server.check(**request, answer=HOSTILE, threshold=1)
        page.goto(f"http://{server.admin}/review")
        expect(page.locator("#notice")).to_contain_text("token is missing")
        page.keyboard.type("0123456789abcdef\n")
        expect(page.locator("#origin")).to_contain_text("<script>")
        assert page.text_content("#answer") == HOSTILE
        page.evaluate("""() => {
            const text = document.getElementById("answer").firstChild;
            const start = text.data.indexOf("two");
            getSelection().setBaseAndExtent(text, start, text, start + 3);
        }""")
        page.get_by_role("button", name="Add a span").click()
        expect(page.locator("#status")).to_have_text("Saved: wrong")
        assert page.text_content("#answer") == HOSTILE
        expect(page.locator("main :is(img, b, script)")).to_have_count(0)
    with spanwatch(*TINY, settings=settings, has_admin=True) as server:
        assert labels(server) == [["two"]]
