"""The manual's commands run, its links lead somewhere, and its reference is complete."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from installation import Environment
from processes import BINARY, ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("d*/*/README.md")]
# `.ci/run` is made of the first two. The others take a release build, or a GPU.
NOT_RUN = ("make ", "pip install git+", "spanwatch doctor --device cuda")


def script(page):
    """The page's shell and Python blocks. Each Python block goes on from those before."""
    lines, program = [], ""
    for language, block in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", (ROOT / page).read_text()):
        if language == "sh":
            lines += [line for line in block.splitlines() if not line.startswith(NOT_RUN)]
        program += block * (language == "python")
    return "\n".join([*lines, f"python - <<'END'\n{program}END"])


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        ("README.md", ["[[1947]]", "1947 contradicted"]),
        ("docs/try-it.md", ['"text":"1947"', "[[1947]]", "1947 contradicted", ". [withheld]"]),
        ("docs/gateways.md", [*["The café has 40 seats. content_filter"] * 3, "'text': '1950'"]),
    ],
)
def test_a_page_can_be_followed_from_the_wheel(page, expected, wheels, tmp_path):
    environment = Environment(tmp_path / "venv")
    environment.add_torch()
    shutil.copytree(ROOT / "deploy", tmp_path / "deploy")
    for wheel in wheels.glob("*.whl"):
        (tmp_path / wheel.name).symlink_to(wheel)
    if "pip install spanwatch-" not in script(page):
        assert environment.run("pip", "install", *wheels.glob("spanwatch-*.whl")).returncode == 0

    # A network of its own frees the default ports, and what is left running ends with the sandbox.
    sandbox = [shutil.which("bwrap"), "--dev-bind", "/", "/", "--unshare-net", "--unshare-pid"]
    here, programs = Path(__file__).parent, Path(sys.executable).parent
    result = subprocess.run(
        [*sandbox, "--die-with-parent", sys.executable, here / "follow_page.py"],
        input=script(page),
        cwd=tmp_path,
        env=environment.variables
        | {
            "PATH": f"{environment.folder}/bin:{programs}:/usr/bin:/bin",
            "OPENAI_BASE_URL": "http://127.0.0.1:8000/v1",
            "OPENAI_API_KEY": "test",
            "ANTHROPIC_API_KEY": "test",
            "LITELLM_MASTER_KEY": "sk-test",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        },
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr[-4000:]
    for text in expected:
        assert result.stdout.count(text) >= expected.count(text), result.stdout[-4000:]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", re.sub(r"(?ms)^```.*?^```", "", page.read_text()))
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_each_link_leads_to_one_place(page):
    for path, anchor in re.findall(r"\]\((?!http)([^#)]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists() and (not anchor or anchors(target).count(anchor) == 1), (
            path,
            anchor,
        )


def flags(*command):
    """Those of a command and of all below it, each with the first word of its command."""
    usage = subprocess.check_output([BINARY, *command, "-h"], text=True)
    yield from ((command[:1], flag) for flag in re.findall(r"(?m)^ {6}(--[\w-]+)", usage))
    below = usage.partition("Commands:")[2].partition("\n\n")[0]
    for name in set(re.findall(r"(?m)^  (\S+)", below)) - {"help"}:
        yield from flags(*command, name)


def test_the_reference_names_each_flag_under_its_command():
    """The tests of the service do the same for settings and metrics."""
    parts = re.split(r"(?m)^#+ (.*)", (ROOT / "docs/reference.md").read_text())
    sections = dict(zip(parts[1::2], parts[2::2], strict=True))
    sections["proxy"] += sections["serve"]
    found = set(flags())
    assert (("data",), "--held-out") in found
    for (command,), flag in found:
        assert re.search(rf"{flag}(?![\w-])", sections["Commands"] + sections[command]), flag
