"""The guards of the Dask cluster, on clusters that the tests start on loopback."""

import logging
import os
from contextlib import closing
from http.client import HTTPConnection

import pytest
from distributed import Client, LocalCluster, Security

from amlscore.core.errors import AmlscoreError, ConfigError
from amlscore.runtime import dask_cluster as cluster_module
from amlscore.runtime.settings import RuntimeSettings
from amlscore.runtime.workspace import Workspace


def test_local_cluster_requires_its_key_and_restores_process_state(tmp_path):
    environment = dict(os.environ)
    log_level = logging.getLogger("distributed").level
    with Workspace(RuntimeSettings(workers=1, scratch_dir=tmp_path)) as workspace:
        cluster = workspace.cluster
        assert cluster.get_result(cluster.submit(os.getpid)) != os.getpid()
        address = cluster.client.scheduler.address
        for listener in (address, *cluster.client.nthreads()):
            assert listener.startswith("tls://127.0.0.1:")
        with pytest.raises(OSError):
            Client(address.replace("tls:", "tcp:"), timeout=0.5, set_as_default=False)
        with pytest.raises(OSError):
            Client(address, security=Security.temporary(), timeout=0.5, set_as_default=False)
        info = cluster.client.scheduler_info()
        for server in (info, *info["workers"].values()):
            with closing(
                HTTPConnection("127.0.0.1", server["services"]["dashboard"])
            ) as connection:
                connection.request("GET", "/health")
                assert connection.getresponse().status == 404
    assert os.environ == environment
    assert logging.getLogger("distributed").level == log_level


@pytest.fixture(scope="module")
def external_cluster(tmp_path_factory):
    with LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        local_directory=str(tmp_path_factory.mktemp("dask")),
    ) as cluster:
        yield cluster


@pytest.fixture
def workspace(external_cluster, tmp_path):
    external_cluster.scale(1)
    settings = RuntimeSettings(scheduler=external_cluster.scheduler_address, scratch_dir=tmp_path)
    with Workspace(settings) as workspace:
        yield workspace


def test_worker_with_different_code_is_rejected_at_startup(workspace, monkeypatch):
    monkeypatch.setattr(cluster_module, "compute_code_hash", lambda: "another version")
    with pytest.raises(ConfigError, match="different amlscore code"):
        workspace.cluster.submit(os.getpid)


def test_worker_with_different_code_runs_no_task(workspace, monkeypatch):
    cluster = workspace.cluster
    monkeypatch.setattr(cluster_module, "compute_code_hash", lambda: "another version")
    with pytest.raises(ConfigError, match="different amlscore code"):
        cluster.get_result(cluster.submit(os.getpid))


def test_loss_of_only_worker_times_out(workspace, external_cluster, monkeypatch):
    monkeypatch.setattr(cluster_module, "_NO_WORKER_TIMEOUT_SECONDS", 0.5)
    cluster = workspace.cluster
    external_cluster.scale(0)
    external_cluster.sync(external_cluster._correct_state)
    with pytest.raises(AmlscoreError, match="has had no worker"):
        cluster.get_result(cluster.submit(os.getpid))
