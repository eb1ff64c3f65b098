import pytest

pytest.register_assert_rewrite("command_support", "torch_support")


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """An empty current folder, and an empty PLANISH_HOME beside it."""
    folder = tmp_path / "work"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PLANISH_HOME", str(tmp_path / "home"))
    return folder
