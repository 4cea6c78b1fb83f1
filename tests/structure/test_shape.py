"""Folders and classes stay small, and back ends know nothing of families."""

import collections
import re

from tests.structure.test_includes import LAYERS, LEVEL, ROOT, SUFFIXES

SOURCES = [
    path
    for folder in LEVEL.keys() - LAYERS[-1]
    for path in (ROOT / folder).rglob("*")
    if path.suffix in SUFFIXES
]
MOST_FILES = 26
METHOD = re.compile(r"^(?:\w[\w:<>,&*\[\] ]* )?((?:[A-Z]\w*::)+)~?\w+\(", re.MULTILINE)


def test_no_folder_has_many_sources():
    counts = collections.Counter(path.parent for path in SOURCES)
    assert len(counts) > len(LEVEL)
    assert {folder: count for folder, count in counts.items() if count > MOST_FILES} == {}


def test_no_class_spans_several_files():
    files = collections.defaultdict(set)
    for path in SOURCES:
        if path.suffix == ".cpp":
            text = path.read_text()
            namespace = re.search(r"^namespace (lorafleet[\w:]*)", text, re.MULTILINE)
            for name in METHOD.findall(text):
                files[namespace and namespace[1], name].add(path.relative_to(ROOT).as_posix())
    assert files["lorafleet::scheduler", "Router::"] == {"scheduler/router/router.cpp"}
    assert {name: paths for name, paths in files.items() if len(paths) > 1} == {}


def test_no_back_end_asks_which_family_or_projection_it_runs():
    asks = re.compile(r"\b(Linear|Module)::k|\.family\b")
    back_ends = [
        path
        for path in SOURCES
        if path.relative_to(ROOT).parts[:2] in {("kernels", "cpu"), ("kernels", "cuda")}
    ]
    assert back_ends
    assert [path for path in back_ends if asks.search(path.read_text())] == []
