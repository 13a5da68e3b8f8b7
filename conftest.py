"""Docstring examples write files, so each runs in an empty folder."""

import pytest


@pytest.fixture(autouse=True)
def _empty_folder_for_doctests(request):
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
