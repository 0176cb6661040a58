import importlib.util

import pytest


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "files").mkdir()
    return tmp_path / "files"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "index"


@pytest.fixture
def no_torch(monkeypatch):
    """As on an install without the `local` extra, until `.undo()`."""
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *rest: None if name == "torch" else find_spec(name, *rest)
    )
    return monkeypatch
