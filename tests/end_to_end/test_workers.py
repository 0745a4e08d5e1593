"""Neither Dask workers nor a low memory limit change a model, a score or an alert."""

import os
import signal

from polars.testing import assert_frame_equal

from amlscore.runtime import settings
from amlscore.runtime.dask_cluster import DaskCluster
from tests.end_to_end.helpers import read_table

TABLES = ("scores", "alerts", "alert_transactions", "review_sample")


def run_backfill(cli, trained, directory, **runtime):
    directory.mkdir()
    config = trained.write_config(directory, runtime=runtime)
    summary = cli("score", "-c", config, "--since", "2025-01-01", "--json").json
    assert summary["alerts"] > 0
    return [read_table(summary, name) for name in TABLES]


def test_low_memory_limit_and_killed_worker_change_no_result(cli, trained, tmp_path, monkeypatch):
    killed_pids = []
    get_result = DaskCluster.get_result

    def kill_worker_and_get_result(cluster, future):
        if not killed_pids:
            killed_pids.append(min(cluster.client.run(os.getpid).values()))
            os.kill(killed_pids[0], signal.SIGKILL)
        return get_result(cluster, future)

    monkeypatch.setattr(DaskCluster, "get_result", kill_worker_and_get_result)
    monkeypatch.setattr(settings, "MIN_PROCESS_MEMORY_BYTES", 0)  # so that small data spills
    local = run_backfill(cli, trained, tmp_path / "local")
    low_memory = run_backfill(cli, trained, tmp_path / "low_memory", memory_limit="8MB")
    distributed = run_backfill(
        cli, trained, tmp_path / "distributed", memory_limit="40MB", workers=2
    )
    assert killed_pids
    for expected, *others in zip(local, low_memory, distributed, strict=True):
        for other in others:
            assert_frame_equal(other, expected, check_exact=True)


def test_existing_cluster_trains_the_same_model(cli, trained, tmp_path):
    from distributed import LocalCluster

    loopback = {"host": "127.0.0.1", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        local_directory=str(tmp_path),
        **loopback,
    ) as cluster:
        runtime = {"scheduler": cluster.scheduler_address, "scratch_dir": str(tmp_path / "shared")}
        config = trained.write_config(tmp_path, runtime=runtime)
        summary = cli("train", "-c", config, "--model", tmp_path / "model", "--json").json
    assert summary["model_hash"] == trained.summary["model_hash"]
    assert not list((tmp_path / "shared").iterdir())
