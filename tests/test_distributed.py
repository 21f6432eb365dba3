import os
import subprocess
import sys

import pandas as pd

import torchlsm as lsm

SCRIPT = """
import os, sys
import torch.distributed as dist
import torchlsm as lsm
from torchlsm.inference import search as restarts

rank, started, starts = os.environ["RANK"], [], restarts._starts
restarts._starts = lambda *given: started.extend(given[-1]) or starts(*given)
network = lsm.simulate(14, 200)[0]
fit = lsm.fit(network, preset="paper", restarts=4)
assert started == [int(rank), int(rank) + 2], started
fit.save(f"{sys.argv[1]}/{rank}.lsm")
lsm.cross_validate(network, 2, preset="paper", restarts=1).to_csv(f"{sys.argv[1]}/{rank}.csv")
for options in ({"seed": 1}, {"family": "poisson"}, {"terms": [lsm.SharedAlters()]}):
    try:
        lsm.fit(network, preset="paper", **(options if rank == "1" else {}))
    except lsm.InputError as error:
        print(error)

dist.init_process_group("gloo")
if rank == "0":  # as inside a training loop, where one rank evaluates
    lsm.fit(network, preset="paper", restarts=2)
dist.barrier()
started.clear()
lsm.fit(network, preset="paper", restarts=2, distributed=True)
assert started == [int(rank)], started
dist.destroy_process_group()
"""


def test_two_processes_share_the_work_and_agree_with_one(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    run = subprocess.run(
        [*launch, *loopback, script, tmp_path],
        capture_output=True,
        text=True,
        timeout=200,
        env=environment,
    )
    assert run.returncode == 0, run.stderr
    assert run.stdout.count("different networks or options") == 6

    network = lsm.simulate(14, 200)[0]
    alone = lsm.fit(network, preset="paper", restarts=4)
    scores = pd.DataFrame(lsm.cross_validate(network, 2, preset="paper", restarts=1))
    for rank in "01":
        shared = lsm.load(tmp_path / f"{rank}.lsm")
        pd.testing.assert_frame_equal(shared.positions(), alone.positions(), rtol=0, atol=1e-3)
        pd.testing.assert_frame_equal(
            pd.read_csv(tmp_path / f"{rank}.csv", index_col=0), scores, atol=1e-3
        )
