import gc
import os
import pathlib
import socket

# Beside a second worker, BLAS's threads mostly spin. This must come before NumPy loads.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import jax
import pytest

jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_rank_promotion", "raise")

# Most tests compile much and compute little, so they do without optimised machine code. With an
# empty XLA_FLAGS they compile as a user's program does.
QUICK_COMPILATION = ["--xla_backend_optimization_level=0"]
if jax.__version_info__[:2] == (0, 10):  # XLA aborts at a flag that it does not know.
    QUICK_COMPILATION += [
        "--xla_cpu_use_fusion_emitters=false",
        "--xla_cpu_parallel_codegen_split_count=1",
        "--xla_llvm_disable_expensive_passes=true",
    ]
os.environ.setdefault("XLA_FLAGS", " ".join(QUICK_COMPILATION))
gc.set_threshold(50_000)  # Tracing makes many objects, and JAX's caches keep them.


def pytest_addoption(parser):
    parser.addoption(
        "--accelerator-forms",
        action="store_true",
        help="run on the CPU what the library computes on a GPU or TPU",
    )


def pytest_sessionstart(session):
    """Before anything is traced, since traces are cached."""
    if session.config.getoption("accelerator_forms"):
        from jaxreject import _backend

        _backend.platform_dependent = lambda *operands, cpu, default: default(*operands)


@pytest.hookimpl(trylast=True)
def pytest_configure(config):
    """Most of the time goes to compiling, so workers, subprocesses and later runs share what is
    compiled. `pytest --cache-clear` starts afresh."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ and hasattr(config, "cache"):
        folder = str(config.cache.mkdir(f"jax-{jax.__version__}"))
        settings = {"compilation_cache_dir": folder, "persistent_cache_min_compile_time_secs": 0}
        for name, value in settings.items():
            jax.config.update(f"jax_{name}", value)
            os.environ[f"JAX_{name.upper()}"] = str(value)


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    def refuse(*args, **kwargs):
        pytest.fail(f"A test reached for the network: {args}")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)


@pytest.fixture(scope="module")
def unrasterised_plots():
    """Reports build their plots, and leave out the pixels, which take a second for each run."""
    from matplotlib.figure import Figure

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Figure, "savefig", lambda *_, **__: None)
        yield


@pytest.fixture(scope="module")
def light_runs(unrasterised_plots):
    """For modules with many whole runs: also one device, since each repeats the update."""
    devices = jax.devices()[:1]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jax, "devices", lambda *_: devices)
        patch.setattr(jax, "local_devices", lambda *_, **__: devices)
        yield


@pytest.fixture
def offline_tfds(monkeypatch, tmp_path):
    """TFDS with an empty data folder, and downloads that fail as they do with no network."""
    import requests
    import tensorflow_datasets as tfds

    def unreachable(*args, **kwargs):
        raise requests.ConnectionError("no network")

    folder = str(tmp_path / "tfds")
    monkeypatch.setenv("TFDS_DATA_DIR", folder)
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", folder)
    monkeypatch.setattr(tfds.download.DownloadManager, "_download", unreachable)
    visibility = tfds.core.visibility
    with visibility.set_availables_tmp([visibility.DatasetType.TFDS_PUBLIC]):
        yield tfds


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets, which are no part of the project."""
    if "JAXREJECT_TEST_DATA" not in os.environ:
        pytest.skip("JAXREJECT_TEST_DATA is unset")
    return pathlib.Path(os.environ["JAXREJECT_TEST_DATA"])
