import pytest


@pytest.fixture(autouse=True)
def _in_an_empty_folder(monkeypatch, tmp_path):
    """The commands look for course.toml and grades/ in the working folder."""
    monkeypatch.chdir(tmp_path)
