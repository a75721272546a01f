import threading
import time

import pandas as pd
import psutil
from distributed import LocalCluster

import xaimed
from common.pipeline import members


def test_two_workers_one_of_them_killed_give_the_one_machine_result(
    run, phantoms, options, tmp_path, monkeypatch, no_report
):
    monkeypatch.setenv("XAIMED_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(members, "SHARD_SIZE", 30)
    out, killed = tmp_path / "run", []

    def kill_worker(pid):
        while not list(out.glob("stages/*/*/*/history.csv")) and not done.is_set():
            time.sleep(0.02)
        psutil.Process(pid).kill()
        killed.append(len(list(out.glob("stages/*/*/*/history.csv"))))

    done = threading.Event()
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, memory_limit=None
    ) as cluster:
        killer = threading.Thread(target=kill_worker, args=[cluster.workers[0].pid])
        killer.start()
        try:
            distributed_run = xaimed.train(
                "ceoe-net", phantoms, out=out, scheduler=cluster.scheduler_address, **options
            )
        finally:
            done.set()
            killer.join()
    assert killed[0] < 6  # while stages were still to do
    pd.testing.assert_frame_equal(distributed_run.predictions, run.predictions, atol=1e-4)
