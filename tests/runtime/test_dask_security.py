from amlscore.runtime import dask_cluster
from amlscore.runtime.settings import RuntimeSettings


def test_connections_closed_at_startup_do_not_break_the_next_request(tmp_path):
    """With Dask's default TLS options, the first request after startup has a broken pipe."""
    with (
        dask_cluster._restore_worker_variables(),
        dask_cluster._start_local_cluster(RuntimeSettings(workers=2), tmp_path) as cluster,
    ):
        cluster.wait_for_workers(2, timeout=30)
        assert len(cluster.scheduler_info["workers"]) == 2
