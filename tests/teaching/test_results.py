"""Totals, feedback and the report, and the command that writes them."""

import csv
import io
import re
import shutil
import zipfile
from dataclasses import replace

import nbformat
import numpy as np
import pytest
from bs4 import BeautifulSoup
from support.browser import CHROMIUM, OFFLINE, barriers
from support.marks import NAMES, WEEK_1, absent, grades, mark, passing
from support.submissions import UNCONFINED, hand_in, handed_out, instructors

from colmajor._teaching.results.pages import write_feedback
from colmajor._teaching.results.points import read_points
from colmajor._teaching.results.report import report_page
from colmajor._teaching.results.scores import scores
from colmajor._teaching.results.tables import totals_csv
from colmajor.cli import main
from colmajor.course._checker.verdict import PATCHED, UNANSWERED, Verdict
from colmajor.course._notebooks.lessons import BUILT_IN
from colmajor.course._notebooks.runner import Outcome
from colmajor.course._notebooks.submission import Attempt, Student
from colmajor.course._progress import optional_exercises
from colmajor.views._pictures.compare import got_and_expected

A, B, C = (Student(f"Student {letter}") for letter in "ABC")
MARKUP = "</pre></title><img src=x onerror=alert(1)><script>alert(1)</script>"


def table(content):
    return list(csv.reader(io.StringIO(content.decode("utf-8-sig"))))


def parsed(content):
    return BeautifulSoup(content, "html.parser")


@pytest.fixture
def points(tmp_path):
    def read(text, course=WEEK_1):
        path = tmp_path / "points.toml"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return read_points(path, course)

    return read


def test_totals_count_what_is_missing_as_0():
    course = BUILT_IN.select("1-2")
    earlier = [replace(one, counts=False) for one in passing(A, 6)]
    others = passing(Student("=1+1"), 0), absent(Student("学生"))
    marks = grades(earlier, passing(A, 5), *others, course=course)
    out_of = str(4 + len(course.lessons[1].exercises) - len(optional_exercises(course.lessons[1])))
    assert table(totals_csv(scores(marks, read_points(None, course)), course)) == [
        ["student", "points", "out_of", "01-bytes", "02-memory-layouts", "extra", "late", "note"],
        ["Student A", "4", out_of, "4", "0", "1", "", ""],
        ["'=1+1", "0", out_of, "0", "0", "0", "", ""],
        ["学生", "0", out_of, "0", "0", "0", "", ""],
    ]


@pytest.mark.parametrize("lesson", BUILT_IN.lessons, ids=lambda lesson: lesson.name)
def test_the_optional_exercises_are_those_after_the_heading(lesson):
    after = lesson.notebook.read_text("utf-8").partition('"## Going further')[2]
    assert optional_exercises(lesson) == set(re.findall(r"Exercise: `(\w+)`", after))


def test_points_by_level_and_by_exercise(points):
    text = """\ufeffcount_going_further = true\r
    leave_out = ["relabel", "hard", "recover_scan"]\r
    [levels]
    warm-up = 0.1
    core = 2
    [exercises]
    swap32 = 0.2
    """
    worth = points(text)
    levels = {exercise.name: exercise.level for exercise in WEEK_1.exercises}
    expected = {name: {"warm-up": 0.1, "core": 2, "hard": 0}[levels[name]] for name in NAMES}
    expected |= {"relabel": 0, "swap32": 0.2}
    assert {name: float(value) for name, value in worth.required.items()} == expected
    total = f"{sum(expected.values()):g}"
    row = table(totals_csv(scores(grades(passing(A, 6)), worth), WEEK_1))[1]
    assert row == ["Student A", total, total, total, "0", "", ""]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[level]\ncore = 2", "no setting 'level'; close names: 'levels'"),
        ("[levels]\nwarmup = 2", "no level 'warmup'; close names: 'warm-up'"),
        ("[exercises]\nswap23 = 2", "no exercise 'swap23'; close names: 'swap32'"),
        ("leave_out = ['swap23']", "close names: 'swap32'"),
        ("leave_out = 'hard'", "must be a list"),
        ("[levels]\nleave_out = ['hard']", "at the top"),
        ("[levels]\ncount_going_further = true", "at the top"),
        ("count_going_further = 'no'", "true or false"),
        (f"leave_out = {NAMES[:4]}", "no points.*add count_going_further"),
        ("levels = 2", "must be a table"),
        ("[levels]\ncore = 1,5", "line 2.*core = 1.5"),
        *(
            (f"[levels]\ncore = {x}", "must be a number")
            for x in ("-1", "'2'", "true", "nan", "inf")
        ),
        ("leave_out = ['warm-up', 'core', 'hard']", "no points"),
        ("[levels]".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_file_of_points_with_a_slip(points, text, cause):
    with pytest.raises(ValueError, match=f"points.toml: .*{cause}"):
        points(text)


def feedback(folder, marks, course=WEEK_1, worth=None):
    write_feedback(folder, scores(marks, worth or read_points(None, course)), course)
    return {path.name: parsed(path.read_bytes()) for path in folder.iterdir()}


def test_feedback_shows_a_students_own_answers_verdicts_and_pictures(tmp_path, points):
    source = "def swap32(x):\n    return x << 8  # mine"
    wrong = Verdict("swap32", "the bytes stay", "Got `1`.", "<i>a picture</i>")
    marks = grades([*passing(A, 2)[:2], mark(A, wrong, source), passing(A, 6)[-1]], absent(B))
    course = BUILT_IN.select("1-2")
    marks = replace(marks, course=course)
    pages = feedback(tmp_path / "out", marks, course, points("leave_out = ['read_int24']", course))
    mine, other = (pages[f"Student {letter}.html"] for letter in "AB")
    assert [h.text for h in mine.select("h3 small")] == [
        *("1 of 1 point", "1 of 1 point", "optional: 0 of 1 point", "does not count")
    ]
    assert mine.select("pre")[2].text.strip() == source
    assert mine.i.text == "a picture"
    for words in ("01-bytes 2 of 4 points", "the bytes stay", "Not handed in"):
        assert words in mine.text
    assert "no notebook was handed in" in other.text
    assert "swap32" not in other.text


def test_every_student_gets_a_file_inside_the_folder(tmp_path):
    names = ["../a", "a/b", "a:b", "A:B", "NUL", ".", "長" * 200, "x\udc80\n"]
    pages = feedback(tmp_path / "out", grades(*(passing(Student(name), 1) for name in names)))
    assert len({name.casefold() for name in pages}) == len(names)
    assert not any(name.startswith(".") or ":" in name for name in pages)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_students_text_stays_text(tmp_path):
    verdict = Verdict("swap32", MARKUP, f"`{MARKUP}`\udc80", tried=MARKUP)
    one = mark(Student(MARKUP), verdict, f"def swap32(x):\n    {MARKUP}\x1b\udc80")
    marks = grades([replace(one, attempt=Attempt(MARKUP))])
    (page,) = feedback(tmp_path / "out", marks).values()
    assert page.text.count(MARKUP) == 7  # the title, the heading, and each of the five above
    for document in (page, parsed(report_page(marks))):
        assert not document.select("script, img")


def test_the_report_counts_those_who_handed_in():
    wrong = [
        mark(student, Verdict("read_int24", "the sign is ignored", "Got 255."), source)
        for student, source in ((A, "def read_int24(data):\n    return 255 + 0"), (B, "x = 255"))
    ]
    marks = passing(A, 5)[:5], passing(B, 1)[:5], wrong, passing(C, 6), absent(Student("D"))
    page = parsed(report_page(grades(*marks, course=BUILT_IN)))
    assert [h.text for h in page.select("h2")] == ["01-bytes 3 students", "The commonest mistakes"]
    assert [cell.text for cell in page.select("tr .number")] == [
        *("100%", "67%", "67%", "67%", "67%", "33%")
    ]
    assert [span["title"] for span in page.select(".bar")[-1]] == ["1 passed", "2 wrong"]
    (example,) = page.select(".example")
    assert example.h3.text == "read_int24 2 students"
    assert example.pre.text.strip() == "x = 255"
    assert "Got 255." in example.text


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        ("return x  # by Nickname", {}),
        ('"""By Nickname."""\n    return x', {}),
        ("raise OSError('/home/nickname')", {"detail": "OSError: /home/nickname"}),
        ("quuxova_swap = x\n    return quuxova_swap", {}),
        ("class ZorblatsSwap: pass", {}),
        ("import Xyzzy\n    return x.Xyzzy + 420077", {"detail": "Got `420077`."}),
        ("will_long = will = long = max = digit = 甲 = x", {}),
        ("return open(f'C:\\\\Users\\\\will{x}long🦊')", {}),
        ("return x", {"detail": "OSError: /home/will\nlong"}),
        ("return x", {"detail": "Got `'will long'`; expected `1`."}),
        ("cdef nickname will = 🦊", {}),
        ("return (x  # Nickname", {}),
        ("return x", {"detail": "Got 'Zörblat'."}),
        ("return x", {"picture": "<b>Quuxova</b>"}),
        ("return x", {"headline": "it raises Xyzzy"}),
    ],
)
def test_the_report_names_nobody(body, verdict):
    for author in (
        Student("quuxovazorblat", "Canvas", "420077"),
        Student("Zörblat Quuxova", "", "420077"),
    ):
        wrong = replace(Verdict("swap32", "the bytes stay"), **verdict)
        one = mark(author, wrong, f"def swap32(x):\n    {body}")
        page = report_page(grades([one], passing(Student("Xyzzy B"), 1)))
        assert "def swap32(x):" in parsed(page).text
        secrets = r"(?i)nickname|quux|rblat|xyzzy|420077|will|long|\bmax\b|\bdigit\b|甲|🦊"
        assert not re.search(secrets, parsed(page).select_one(".example").text)


def example_of(name, source, *others):
    """The report's example of an answer, as the real check judges it."""
    exec("\n".join([*others, source]), scope := {"np": np})
    verdict = WEEK_1.find(name).judge(scope[name])
    (example,) = parsed(report_page(grades([mark(A, verdict, source)]))).select(".example")
    return example, verdict


def test_an_example_keeps_what_explains_the_mistake():
    source = (
        "def to_native(a):\n    mine = a.dtype.newbyteorder('=')\n    return a.view(dtype=mine)"
    )
    example, verdict = example_of("to_native", source)
    assert example.pre.text.strip() == source.replace("mine", "name1")
    assert verdict.picture
    assert example.text.endswith(parsed(replace(verdict, offers_hint=False)._repr_html_()).text)


@pytest.mark.parametrize("is_in_one_cell", [False, True])
def test_an_answer_with_a_helper_is_not_shown(is_in_one_cell):
    source = "def swap32(x):\n    return sum(part(x, k) << 24 - 8 * k for k in range(4))"
    helper = "def part(x, k):\n    return 0\n"
    example, verdict = example_of("swap32", helper * is_in_one_cell + source, helper)
    assert example.pre is None
    assert verdict.headline in example.text


def test_a_right_answer_that_calls_a_wrong_one_is_no_mistake():
    sources = {
        "from_big_endian": "def from_big_endian(data):\n    return 0",
        "signed_big_endian": "def signed_big_endian(data):\n    return from_big_endian(data) - 1",
    }
    marks = [mark(A, Verdict(name, "the result is wrong"), sources[name]) for name in sources]
    examples = parsed(report_page(grades(marks))).select(".example")
    assert [one.h3.code.text for one in examples] == ["from_big_endian"]


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium")
def test_a_page_runs_nothing_even_if_a_picture_asks(tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    (tmp_path / "other.css").write_text("h1 { display: none }")
    picture = "<script>document.title = 'ran'</script><link rel=stylesheet href=../other.css>"
    feedback(tmp_path / "out", grades([mark(A, Verdict("swap32", "wrong", picture=picture))]))
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=CHROMIUM, args=OFFLINE).new_page()
        page.goto((tmp_path / "out" / "Student A.html").as_uri())
        assert page.title() == "Feedback for Student A"
        assert page.locator("h1").is_visible()


@pytest.mark.slow
@pytest.mark.skipif(not CHROMIUM, reason="needs chromium")
def test_the_report_and_feedback_fit_a_phone_and_pass_axe(tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    wide = np.arange(24.0).reshape(2, 12)
    verdict = Verdict(
        "read_int24", "the sign is ignored", "Got `9`.", got_and_expected(-wide, wide)
    )
    source = "def read_int24(data):\n    return 1 in data or 'x'  # a note"
    wrong = [mark(student, verdict, source) for student in (A, B)]
    marks = grades(passing(A, 5)[:5], passing(B, 1)[:5], wrong, course=BUILT_IN.select("1-2"))
    feedback(tmp_path / "out", marks, marks.course)
    (tmp_path / "report.html").write_bytes(report_page(marks))
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)
        page = browser.new_page(viewport={"width": 360, "height": 740})
        for name in ("report.html", "out/Student A.html"):
            page.goto((tmp_path / name).as_uri())
            assert barriers(page) == [], name
            assert page.evaluate("document.documentElement.scrollWidth") == 360, name


EXPORT = "Student,ID,Week 1 (5)\n    Points Possible,,20\nA,7,{}\nB,8,\nC,9,\n"
BY_PLACE = (
    "def from_big_endian(data):\n    return sum(b << 8 * i for i, b in enumerate(data[::-1]))"
)
SWAP = """def swap32(x):
    return x >> 24 | x >> 8 & 0xFF00 | (x & 0xFF00) << 8 | (x & 0xFF) << 24"""


@pytest.fixture
def week(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hand_in(tmp_path / "in/7/01-bytes.ipynb", [BY_PLACE])
    hand_in(tmp_path / "in/7/01-bytes (1).ipynb", [SWAP, "def relabel(a):\n    return a"])
    hand_in(tmp_path / "in/7/01-bytes (2).ipynb", [BY_PLACE])
    hand_in(tmp_path / "in/8/02-memory-layouts.ipynb", [])
    (tmp_path / "export.csv").write_text(EXPORT.format(""))
    (tmp_path / "points.toml").write_text("count_going_further = true\n[exercises]\nswap32 = 5")
    return tmp_path


def test_one_command_writes_it_all(week):
    line = (
        "grade in --lessons 1 --points points.toml --totals totals.csv --csv marks.csv "
        "--gradebook export.csv --gradebook-out filled.csv --feedback pages --report report.html"
    )
    (week / "pages").mkdir()
    assert main([*line.split(), *UNCONFINED, "--column", "Week 1"]) == 0
    # The best attempt is the one with the most points.
    rows = table((week / "totals.csv").read_bytes())
    assert [row[:4] for row in rows[1:]] == [["7", "5", "10", "5"], ["8", "0", "10", "0"]]
    assert (week / "filled.csv").read_text() == EXPORT.format("10")
    assert sorted(path.name for path in (week / "pages").iterdir()) == ["7.html", "8.html"]
    assert "5 of 10 points" in parsed((week / "pages/7.html").read_bytes()).text
    assert "def relabel(a):" in parsed((week / "report.html").read_bytes()).text
    assert (
        main(["grade", *UNCONFINED, "in/7/01-bytes.ipynb", "--feedback", "pages", "--overwrite"])
        == 0
    )
    assert [path.name for path in (week / "pages").iterdir()] == ["7.html"]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Grade some notebooks without running them: `pass` is right, and a stub is unanswered."""

    def outcome(name, code):
        source = next((cell for cell in code if f"def {name}(" in cell), "")
        headline = "" if source.endswith("pass") else UNANSWERED
        return Outcome(Verdict(name, PATCHED if "patch()" in code else headline), source)

    def run_all(submissions, runner, jobs):
        return [
            {e.name: outcome(e.name, one.content.code) for e in runner.course.exercises}
            for one in submissions
        ]

    def run(files, *options):
        for name, cells in files.items():
            hand_in(tmp_path / "in" / name, cells)
        assert main(["grade", *UNCONFINED, "in", "--totals", "totals.csv", *options]) == 0
        rows = csv.DictReader((tmp_path / "totals.csv").read_text("utf-8-sig").splitlines())
        return {row["student"]: row for row in rows}, capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("colmajor._teaching.grading.grade.run_all", run_all)
    return run


def right(count):
    return [f"def {name}(x): pass" for name in NAMES[:count]]


def test_by_default_the_lessons_are_those_that_anyone_has_worked_on(run):
    files = {
        "a_11_501_x.ipynb": right(4),
        "a_11_502_y.ipynb": handed_out(BUILT_IN.lessons[1]),
        "b_LATE_12_503_x.ipynb": right(6),
    }
    totals, said = run(files)
    assert [list(row.values()) for row in totals.values()] == [
        ["a", "4", "4", "4", "0", "0", ""],
        ["b", "4", "4", "4", "2", "1", ""],
    ]
    assert "Graded out of 4: 01-bytes (2 students)." in said
    assert "Look at these" not in said


def test_an_empty_later_upload_does_not_count(run):
    totals, _ = run({"a_11_501_x.ipynb": right(3), "a_LATE_11_502_x.ipynb": handed_out()})
    assert (totals["a"]["points"], totals["a"]["late"]) == ("3", "0")
    assert "holds no answers" in totals["a"]["note"]


def test_the_summary_ends_with_what_to_look_at(run):
    def puzzles(name, comment):
        return [f'STUDENT = "{name}"  # me', f"def recover_scan(path):  # {comment}\n    pass"]

    files = {
        "a/1.ipynb": right(2),
        "b/1.ipynb": ["x = 1", *right(2)],
        "c/1.ipynb": instructors(),
        "d/1.ipynb": ["patch()", *right(3)],
        "e/1.ipynb": handed_out(),
        "f/1.ipynb": handed_out(),
        "g/10.ipynb": puzzles("Student G", 1),
        "h/10.ipynb": puzzles("student  g", 2),
        "i/10.ipynb": puzzles("Your Name", 3),
        "j/10.ipynb": puzzles("Student J", 4),
    }
    totals, said = run(files)
    lines = said.partition("Look at these:\n")[2].splitlines()
    found = {
        "instructor's": "c",
        "checker": "d",
        "placeholder": "i",
        "identical": "a; b",
        "same": "g; h",
    }
    for line, (words, students) in zip(lines, found.items(), strict=True):
        assert words in line
        assert line.endswith(f": {students}")
    assert [row["points"] for row in totals.values()] == list("2200001111")


def test_the_zip_of_feedback_has_the_names_of_the_download(run, tmp_path):
    hand_in(tmp_path / "work/x.ipynb", right(1))
    shutil.make_archive(tmp_path / "in/e_15_505_work", "zip", tmp_path / "work")
    moodle = "_assignsubmission_file"
    names = {
        "a_LATE_11_501_x.ipynb": "a_LATE_11_501_x.ipynb",
        f"Student B_12{moodle}/x.ipynb": f"Student B_12{moodle}/feedback.html",
        f"Student C_13{moodle}_x.ipynb": f"Student C_13{moodle}_feedback.html",
        "Student D/x.ipynb": "Student D.html",
        f"Student F_16{moodle}/essay.docx": f"Student F_16{moodle}/feedback.html",
    }
    run(dict.fromkeys(names, right(2)), "--feedback-zip", "back.zip")
    with zipfile.ZipFile(tmp_path / "back.zip") as archive:
        assert set(archive.namelist()) == {*names.values(), "e_15_505_work.zip"}
        for name in (name for name in names.values() if name.endswith(".html")):
            assert parsed(archive.read(name)).h1.text == f"Feedback for {name[:9]}"
        # Canvas gives a file the name of the upload, so it has to be of that kind.
        notebook = nbformat.reads(archive.read("a_LATE_11_501_x.ipynb"), 4)
        nbformat.validate(notebook)
        assert "2 of 4 points" in notebook.cells[0].outputs[0].data["text/html"]
        with zipfile.ZipFile(archive.open("e_15_505_work.zip")) as inner:
            assert b"1 of 4 points" in inner.read("feedback.html")


def test_a_file_that_is_no_notebook_is_pointed_out(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    (tmp_path / "in/Student A_01-bytes.ipynb").write_text("%PDF")
    assert main(["grade", *UNCONFINED, "in", "--feedback", "pages", "--report", "report.html"]) == 0
    said = capsys.readouterr().out
    assert "Not graded:\n  Student A: the file is not a Jupyter" in said
    assert "mistakes" not in said
    page = parsed((tmp_path / "pages/Student A.html").read_bytes())
    assert page.text.count("Not graded: the file is not a Jupyter notebook") == 1
    assert "could be graded" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--gradebook export.csv --column x --gradebook-out new.csv", "needs --lessons"),
        ("--lessons 1 --gradebook export.csv", "--gradebook-out"),
        ("--lessons 1 --column x", "--gradebook"),
        ("--lessons 1 --gradebook export.csv --column x --gradebook-out new.csv", "no column 'x'"),
        ("--totals export.csv", "already exists"),
        ("--totals new.csv --csv ./new.csv", "of its own"),
        ("--feedback new --report new/report.html", "of its own"),
        ("--feedback in --overwrite", "no feedback"),
        ("--feedback . --overwrite", "no feedback"),
        ("--feedback export.csv --overwrite", "export.csv"),
        ("--report in --overwrite", "in: "),
        ("--points none.toml", "none.toml"),
    ],
)
def test_a_slip_is_refused_before_any_grading(week, monkeypatch, capsys, options, cause):
    monkeypatch.setattr("colmajor._teaching.grading.grade.run_all", None)
    before = sorted(week.rglob("*"))
    assert main(["grade", *UNCONFINED, "in", *options.split()]) == 2
    assert cause in capsys.readouterr().err
    assert sorted(week.rglob("*")) == before
