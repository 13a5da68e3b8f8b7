"""The manual's examples run, its links resolve, it stays short, and it names all that is public.

`pycon` and `console` blocks run in order, in one scratch folder a page, or a task of the guide. In
`sh` blocks, which are for installs, servers and downloads, the `colmajor` lines are only parsed.
"""

import argparse
import doctest
import inspect
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock
from urllib.parse import unquote

import pytest
from support.surface import public_callables, signature

from colmajor.cli import main

ROOT = Path(__file__).parents[1]
MANUAL = sorted((ROOT / "docs").glob("*.md"))
MAX_WORDS = 18_000
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *MANUAL]
GUIDE = ROOT / "docs/guide.md"
GUIDE_IMPORTS, *TASKS = GUIDE.read_text(encoding="utf-8").split("\n## ")
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# All that a console block may start. Nothing here installs, serves or downloads.
HARMLESS = re.compile(r"colmajor (?!fetch|lab)|python -c |(cat|cmp|echo|grep|head|ls|tail)\b")
# The options that a release has documented. Like the calls in test_surface.py, they may only grow.
OPTIONS = """
inspect -d --dataset --key --at --raw --json
locate -d --dataset --raw --json
guess --json
hexdump -s --skip -n --length -v --no-squeezing -C --canonical --json
diff -d --dataset --raw --stored --rtol --atol --values --json
diagnose -d --dataset --raw --rtol --atol --json
convert -d --dataset --stored --raw --axes --order --dtype --chunks --compression --labels
    --leave-out --allow --memory --overwrite
reorder --order --memory --overwrite --json
weights -l --layer -o --output --export --order --overwrite --json
convert-mnist --backend -backend --transpose --overwrite
fetch --mirror --overwrite
lab
handout --lessons --course --update
book --lessons --course --overwrite
progress --lessons --course
grade --lessons --course --csv --totals --feedback --feedback-zip --written --written-marks --report
    --points --gradebook --column --gradebook-out --overwrite --timeout --memory --jobs --unconfined
autograder --lessons --course --points --timeout --memory --overwrite
verify --lessons --timeout --memory
doctor
"""

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def parser():
    """The command's own parser, caught just before it would parse."""
    patch = mock.patch.object(
        argparse.ArgumentParser, "parse_args", autospec=True, side_effect=SystemExit
    )
    with patch as parse_args, pytest.raises(SystemExit):
        main([])
    return parse_args.call_args.args[0]


def text_of(page):
    return page.read_text(encoding="utf-8")


def simple_commands(line):
    """Split a line of shell at its operators, and drop comments and redirections."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    commands, redirected = [[]], False
    for word in lexer:
        if word in ("|", "||", "&", "&&", ";", "(", ")"):
            commands.append([])
            redirected = False
        elif redirected or word in ("<", ">", ">>", ">&"):
            redirected = True
        else:
            commands[-1].append(word)
    return [words for words in commands if words]


def run_console(block):
    before, *examples = re.split(r"^\$ ", block.replace("\\\n", ""), flags=re.MULTILINE)
    assert not before, "a console block begins with `$ `"
    for example in examples:
        line, _, expected = example.partition("\n")
        for words in simple_commands(line):
            assert HARMLESS.match(" ".join(words)), f"this belongs in an sh block: {line}"
        if os.name == "nt" or not shutil.which("sh"):
            pytest.skip("console examples need a POSIX shell")
        python = shlex.quote(sys.executable)
        prelude = f'python() {{ {python} "$@"; }}; colmajor() {{ python -m colmajor "$@"; }}'
        done = subprocess.run(
            ["sh", "-c", f"exec 2>&1; {prelude}; {line}"],
            input="",
            capture_output=True,
            encoding="utf-8",
            env={**os.environ, "PYTHONUTF8": "1"},
            timeout=120,
        )
        report = f"$ {line}\n{done.stdout}"
        assert doctest.OutputChecker().check_output(expected, done.stdout, doctest.ELLIPSIS), report
        # A failure must be shown, not hidden behind a wildcard. 1 is diff's "they differ".
        assert done.returncode in (0, 1) or "colmajor: " in expected, report
        assert "Traceback" not in done.stdout, report


def run_pycon(block, names, page):
    test = doctest.DocTestParser().get_doctest(block, names, page.name, str(page), 0)
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    result = runner.run(test, out=report.append, clear_globs=False)
    assert result.attempted, "a pycon block begins with `>>> `"
    assert not result.failed, "".join(report)
    names.update(test.globs)


def run_examples(text, page):
    names = {}
    for language, block in FENCE.findall(text):
        if language == "pycon":
            run_pycon(block, names, page)
        elif language == "console":
            run_console(block)


@pytest.fixture
def beside_the_samples(ascii_path, monkeypatch):
    shutil.copytree(ROOT / "data", ascii_path / "data")
    monkeypatch.chdir(ascii_path)


@pytest.mark.usefixtures("beside_the_samples")
@pytest.mark.parametrize("page", [p for p in PAGES if p != GUIDE], ids=lambda page: page.name)
def test_examples_run(page):
    run_examples(text_of(page), page)


@pytest.mark.usefixtures("beside_the_samples")
@pytest.mark.parametrize("task", TASKS, ids=lambda task: task.partition("\n")[0])
def test_each_task_of_the_guide_runs_by_itself(task):
    assert {language for language, _ in FENCE.findall(task)} in ({"pycon"}, {"console"})
    run_examples(f"{GUIDE_IMPORTS}\n{task}", GUIDE)


@pytest.mark.parametrize(
    ("block", "complaint"),
    [
        ("$ echo one\ntwo\n", "echo one"),
        ("$ colmajor inspect missing.npy\n...\n", "missing.npy"),
        ("$ echo one && colmajor fetch --help\n...\n", "belongs in an sh block"),
    ],
)
def test_a_wrong_example_fails(block, complaint):
    with pytest.raises(AssertionError, match=complaint):
        run_console(block)


@each_page
def test_commands_that_are_not_run_parse(page, parser):
    blocks = [block for language, block in FENCE.findall(text_of(page)) if language == "sh"]
    for line in "".join(blocks).replace("\\\n", "").splitlines():
        for program, *arguments in simple_commands(line) if "colmajor" in line else ():
            if Path(program).name == "colmajor":
                try:
                    parser.parse_args(arguments)
                except SystemExit as stop:  # --help and --version stop with 0
                    if stop.code:
                        pytest.fail(f"does not parse: {line}")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", text_of(page)), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_relative_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)", FENCE.sub("", text_of(page))):
        name, _, anchor = unquote(link).partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def test_the_manual_stays_short():
    words = {page.name: len(text_of(page).split()) for page in MANUAL}
    assert sum(words.values()) <= MAX_WORDS, words


def test_the_readme_lists_every_page():
    readme = text_of(ROOT / "README.md")
    assert [page.name for page in MANUAL if f"](docs/{page.name})" not in readme] == []


def test_the_manual_has_every_public_name_and_no_stale_signature():
    shown = dict(re.findall(r"`cm\.([\w.]+)(\(.*?\))?`", text_of(ROOT / "docs/api.md")))
    real = {name: signature(value) for name, value in public_callables().items()}
    assert real.keys() - shown.keys() == set()
    assert {name for name in real if shown[name] not in ("", real[name])} == set()


def test_help_explains_every_argument():
    """The manual leaves that to it."""
    unexplained = [
        f"{name}: {argument}"
        for name, value in public_callables().items()
        for argument in inspect.signature(value).parameters
        if not re.search(rf"\b{argument}\b", value.__doc__)
    ]
    assert unexplained == []


@pytest.fixture(scope="module")
def commands(parser):
    (group,) = (a for a in parser._actions if isinstance(a, argparse._SubParsersAction))
    return group.choices


def test_the_manual_has_every_command(commands):
    rows = re.findall(r"^\| `colmajor ([\w-]+)", text_of(ROOT / "docs/commands.md"), re.MULTILINE)
    assert sorted(rows) == sorted(commands)


def test_the_documented_options_stay_and_help_explains_them(commands):
    promised = OPTIONS.replace("\n    ", " ").strip().splitlines()
    explained = {
        name: {
            option for action in command._actions if action.help for option in action.option_strings
        }
        - {"-h", "--help"}
        for name, command in commands.items()
    }
    assert explained == {name: set(options) for name, *options in map(str.split, promised)}
