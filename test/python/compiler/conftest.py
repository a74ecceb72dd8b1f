import pytest


@pytest.fixture(autouse=True)
def cold_cache(tmp_path, monkeypatch):
    """Warnings come from compiling, so no test here may find its kernel in the cache."""
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton-cache"))
    monkeypatch.delenv("TLX_WATCHDOG", raising=False)
