import pytest

from imagepipeline.runtime.gpu_probe import probe


@pytest.fixture(autouse=True)
def _with_the_stand_ins_cards(monkeypatch):
    for name in ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"):
        monkeypatch.delenv(name, raising=False)
    yield
    probe.cache_clear()
