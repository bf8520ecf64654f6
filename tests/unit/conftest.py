import pytest


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("LIBRARY_PATH", "LD_PRELOAD", "CCC_OVERRIDE_OPTIONS"):
        monkeypatch.delenv(name, raising=False)
