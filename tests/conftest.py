import matplotlib
import pytest

matplotlib.use("Agg")  # On a desktop, the default backend opens windows.


@pytest.fixture
def gpu(monkeypatch):
    """Lets device="gpu" use JAX's default device: a GPU if there is one, or else its CPU."""
    jax = pytest.importorskip("jax")
    monkeypatch.setattr("fastmlp.engines.gpu.engine.open_gpu_device", lambda: jax.devices()[0])
