import os
import pathlib
import socket

import jax
import pytest

jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    def refuse(*args, **kwargs):
        pytest.fail(f"A test reached for the network: {args}")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)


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
