"""The code blocks of the README and the docs run in order, each page in an empty directory."""

import re
import shlex
import shutil
import subprocess
from contextlib import redirect_stdout
from pathlib import Path

import pytest

from fastmlp.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE_BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)

# A shell block is exempt only if it needs more than the installed package and this machine.
EXEMPT_BLOCK = re.compile(
    r"""
    \b(pip|uv|pipx|apt-get)\b.*\binstall\b                   # Installation: a package index.
    | \b(pytest|mkdocs|benchmarks[./]|examples/)             # Checks and benchmarks: a checkout.
    | --scheduler | --device\ gpu                            # A cluster or a GPU.
    """,
    re.VERBOSE,
)


def run_python_block(block, page, namespace):
    padding = "\n" * block.string.count("\n", 0, block.start(2))  # A traceback names the line.
    exec(compile(padding + block[2], page, "exec"), namespace)


def run_command(command):
    """Run one command line. fastmlp runs in this process, which has already imported it."""
    match shlex.split(command, comments=True):
        case ["fastmlp", *arguments, ">", output_path]:
            with open(output_path, "w", encoding="utf-8") as output, redirect_stdout(output):
                assert main(arguments) == 0, command
        case ["fastmlp", *arguments]:
            assert main(arguments) == 0, command
        case ["cc", *_] if not shutil.which("cc"):
            pytest.skip("There is no C compiler.")
        case [_, *_]:
            subprocess.run(command, shell=True, check=True)


def run_block(block, page, namespace):
    language, code = block.groups()
    match language:
        case "python":
            run_python_block(block, page, namespace)
        case "sh" if not EXEMPT_BLOCK.search(code):
            for command in code.replace("\\\n", "").splitlines():
                run_command(command)
        case "c":  # Its first line is a comment with the file name. A shell block compiles it.
            file_name = code.splitlines()[0].removeprefix("// ")
            assert f"cc {file_name}" in block.string[block.end() :]
            Path(file_name).write_text(code, "utf-8")
        case _:
            assert language in ("sh", "text")


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if CODE_BLOCK.search(page.read_text("utf-8"))],
    ids=lambda page: page.name,
)
def test_examples_run_and_create_the_linked_images(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text("utf-8"), {"__name__": "__main__"}
    if "import onnxruntime" in text:
        pytest.importorskip("onnxruntime", reason="ONNX Runtime has no Python 3.15 build")
    if page.name == "README.md":  # These sample files stand in for the reader's own table.
        samples_page = ROOT / "docs" / "command-line.md"
        run_python_block(CODE_BLOCK.search(samples_page.read_text("utf-8")), samples_page, {})
    for block in CODE_BLOCK.finditer(text):
        run_block(block, page, namespace)

    for image_path in re.findall(r"!\[.*?\]\((?!https?:)(.+?)\)", text):
        assert (page.parent / image_path).exists()
        if page.name == "tutorial.md":
            assert (tmp_path / Path(image_path).name).exists()
