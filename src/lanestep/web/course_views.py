"""The course, for the page. It shares its progress with lanestep learn."""

from typing import Any

from lanestep.course.checker import check
from lanestep.course.exercises import exercises, find_exercise
from lanestep.course.progress import Folder
from lanestep.web.documents import FILE, problem


def course(vendor: str) -> dict[str, Any]:
    solved = Folder().solved
    rows = [
        {
            "name": it.name,
            "title": it.title,
            "file": it.file_name,
            "lesson": it.paragraphs,
            "task": it.facts["task"],
            "hints": it.facts["hints"],
            "start": it.text(solved=False),
            "solution": it.text(solved=True),
            "best": solved.get(it.key),
        }
        for it in exercises(vendor)
    ]
    return {"exercises": rows}


def judge(vendor: str, name: str, text: str) -> dict[str, Any]:
    report = check(exercise := find_exercise(name, vendor), text.encode(errors="replace"), FILE)
    if report.score:
        Folder().record(exercise, report.score._asdict())
    return {"passed": report.passed, **problem(report.message, report.location)}
