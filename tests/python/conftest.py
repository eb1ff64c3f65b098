import pytest

pytest.register_assert_rewrite("command_support", "device_support", "tensorrt_support", "torch_support")


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """An empty current folder, and an empty PLANISH_HOME beside it."""
    folder = tmp_path / "work"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PLANISH_HOME", str(tmp_path / "home"))
    return folder


@pytest.fixture(autouse=True)
def private_lock(tmp_path, monkeypatch):
    """Tests neither wait for this machine's other users nor hold them up."""
    monkeypatch.setenv("PLANISH_LOCK", str(tmp_path / "device.lock"))
