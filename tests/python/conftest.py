import pytest

pytest.register_assert_rewrite(
    "command_support", "device_support", "hub_support", "litert_support", "tensorrt_support", "torch_support"
)


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """An empty current folder."""
    folder = tmp_path / "work"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture(autouse=True)
def private_home(tmp_path, monkeypatch):
    """No test records a run where the user's own go."""
    monkeypatch.setenv("PLANISH_HOME", str(tmp_path / "home"))
    for name in ("PLANISH_HUB_URL", "PLANISH_HUB_KEY"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(autouse=True)
def private_lock(tmp_path, monkeypatch):
    """Tests neither wait for this machine's other users nor hold them up."""
    monkeypatch.setenv("PLANISH_LOCK", str(tmp_path / "device.lock"))


@pytest.fixture
def hub(request, tmp_path, private_lock, private_home):
    """A test may give it options, by indirect parameters."""
    from hub_support import Hub

    server = Hub(tmp_path / "hub", *getattr(request, "param", ()))
    yield server
    server.stop()
