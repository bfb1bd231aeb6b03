"""Starting a job on this machine alone."""

import os
import subprocess
import sys

ON_ONE_MACHINE = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_btl": "self,vader",
    "NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME": "lo",
    "NVSHMEM_REMOTE_TRANSPORT": "none",
    "NVSHMEM_SYMMETRIC_SIZE": "64M",
}


def launch(ranks, command, launcher="mpirun", **settings):
    """Settings are named without `TILEWRIGHT_`. Both streams come back as the standard output."""
    start = {
        "mpirun": ["mpirun", "--oversubscribe", "--bind-to", "none", "-n", str(ranks)],
        "mpich": ["env", "MPICC=mpicc.mpich", "mpirun.mpich", "-n", str(ranks)],
        "torchrun": [
            sys.executable,
            "-m",
            "torch.distributed.run",
            "--standalone",
            "--no-python",
            f"--nproc-per-node={ranks}",
        ],
    }[launcher]
    own = {
        f"TILEWRIGHT_{name}": str(value)
        for name, value in ({"COMM_TIMEOUT": 120} | settings).items()
    }
    return subprocess.run(
        ["timeout", "400", *start, *command],
        env=os.environ | ON_ONE_MACHINE | own,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
