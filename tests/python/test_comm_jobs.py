"""Real jobs: Open MPI and MPICH on the CPU, and NVSHMEM on a GPU, which the ranks share."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from comm_cases import CASES
from launchers import launch

import tilewright as tw
import tilewright.language as T

HERE = Path(__file__).parent
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def check_cases(ranks, device, by_library, **how):
    command = [sys.executable, HERE / "comm_cases.py", device]
    job = launch(ranks, command, COMM_FORCE_LIBRARY=int(by_library), **how)
    assert job.returncode == 0, job.stdout
    form = "by library" if by_library else "mapped"
    assert job.stdout.count(f"right on {ranks}, {form}") == len(CASES)


@pytest.mark.parametrize("by_library", [False, True])
@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_on_cpus(ranks, by_library):
    check_cases(ranks, "cpu", by_library)


@pytest.mark.skipif(not shutil.which("mpirun.mpich"), reason="`scripts/setup cross` installs MPICH")
@pytest.mark.parametrize("by_library", [False, True])
def test_under_mpich(by_library):
    check_cases(2, "cpu", by_library, launcher="mpich")


@pytest.mark.gpu
@pytest.mark.parametrize("by_library", [False, True])
@pytest.mark.parametrize(("ranks", "launcher"), [(2, "mpirun"), (4, "torchrun")])
def test_on_a_gpu(ranks, launcher, by_library):
    check_cases(ranks, "cuda", by_library, launcher=launcher)


@pytest.fixture
def script(tmp_path):
    def write(text, device="cpu"):
        start = f"""
            import os, time
            import numpy as np
            import tilewright as tw
            import tilewright.language as T
            from comm_cases import placed
            from tilewright import comm

            comm.init({device!r})
        """
        path = tmp_path / "rank.py"
        path.write_text(
            f"import sys; sys.path.append({str(HERE)!r})"
            + textwrap.dedent(start)
            + textwrap.dedent(text)
        )
        return [sys.executable, path]

    return write


LONE_GET = """
    @tw.jit
    def plain_name(X, Y):
        X: T.Tensor((8,), T.int32)
        Y: T.Tensor((8,), T.int32)
        with T.Kernel(1, threads=32):
            T.comm.get(X, Y, 1 - T.comm.rank())

    x, y = comm.zeros(8, "int32"), placed(np.full(8, 77, "int32"))
    x[:] = comm.rank() + 5
    comm.barrier()
    plain_name(x, y)
    print(f"got {set(y.tolist())}")
"""


@pytest.mark.parametrize("device", DEVICES)
def test_a_lone_get_is_linked_and_registered_from_the_disk_cache_too(script, device):
    for _ in range(2):
        job = launch(2, script(LONE_GET, device), COMM_FORCE_LIBRARY=1, LOG_TO_CONSOLE=1)
        assert job.returncode == 0 and "got {5}" in job.stdout and "got {6}" in job.stdout, (
            job.stdout
        )
    assert job.stdout.count("found in the disk cache") >= 2, job.stdout


ABSENT = "time.sleep(600) if comm.rank() else "


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("comm.zeros(4 + comm.rank())", "the ranks disagree"),
        (ABSENT + "comm.zeros(4)", "have not joined in the allocation of float32 (4,)"),
        (ABSENT + "comm.all_reduce(placed(np.ones(4))).tolist()", "has not come within"),
        ("comm.rank() and 1 / 0; comm.barrier()", "ZeroDivisionError"),
        ("comm.rank() and os.kill(os.getpid(), 9); comm.barrier()", "signal 9"),
        ("comm.rank() and sys.exit(); comm.barrier()", "rank 1 is in the shutdown"),
    ],
    ids=["disagrees", "is absent", "is absent from a kernel", "raises", "is killed", "leaves"],
)
def test_the_job_ends_if_a_rank(script, device, text, cause):
    job = launch(2, script(text, device), COMM_TIMEOUT=5 if device == "cpu" else 20)
    assert job.returncode != 0 and cause in job.stdout, job.stdout


@pytest.mark.parametrize("device", DEVICES)
def test_a_grid_that_cannot_be_resident_is_refused(script, device):
    text = """
        @tw.jit
        def crowd(Flag):
            Flag: T.Tensor((1,), T.int64)
            with T.Kernel(100_000, threads=32):
                T.comm.wait(Flag[0], 0)

        try:
            crowd(comm.zeros(1, "int64"))
        except ValueError as error:
            print(error)
    """
    job = launch(1, script(text, device))
    assert job.returncode == 0 and "100000 blocks of crowd_kernel wait for signals" in job.stdout, (
        job.stdout
    )


@pytest.mark.parametrize("device", DEVICES)
def test_memory_is_reused_and_outlives_the_shutdown(script, device):
    text = """
        addresses = set()
        for _ in range(40):
            x = comm.zeros(1 << 20)
            assert not x.any()
            x[:] = 3
            addresses.add(x.ctypes.data if isinstance(x, np.ndarray) else x.data_ptr())
        assert len(addresses) < 10
        comm.shutdown()
        try:
            comm.rank()
        except RuntimeError as error:
            print(f"{error} {int(x[-1])}")
    """
    job = launch(2, script(text, device))
    assert job.returncode == 0 and job.stdout.count("has been shut down 3") == 2, job.stdout


@pytest.mark.gpu
def test_collectives_can_be_captured(script):
    text = """
        import torch

        x, graph = torch.zeros(5000, device="cuda"), torch.cuda.CUDAGraph()
        comm.all_reduce(x)
        with torch.cuda.graph(graph):
            y = comm.all_reduce(x)
        for turn in range(3):
            x.fill_(turn + comm.rank())
            graph.replay()
            assert (y == 2 * turn + 1).all()
    """
    job = launch(2, script(text, "cuda"))
    assert job.returncode == 0, job.stdout


def test_one_process_needs_no_launcher(script):
    command = script("print(comm.size(), comm.all_reduce(np.arange(3)))")
    assert subprocess.check_output(command, text=True, timeout=100) == "1 [0 1 2]\n"


def test_the_absence_of_nvshmem_is_a_clear_error(settings, monkeypatch, tmp_path):
    @T.prim_func
    def meet():
        with T.Kernel(1):
            T.comm.barrier()

    settings(COMM_FORCE_LIBRARY=1)
    monkeypatch.setenv("NVSHMEM_HOME", str(tmp_path))
    with pytest.raises(RuntimeError, match="NVSHMEM 3, which was not found in NVSHMEM_HOME"):
        tw.compile(meet, target="cuda -arch=sm_90a")


def test_the_benchmark():
    job = launch(2, [sys.executable, HERE / "../../benchmarks/ranks.py", "cpu", "--quick"])
    assert job.returncode == 0 and job.stdout.count("over MPI") == 3, job.stdout


@pytest.mark.parametrize("device", DEVICES)
def test_the_example(device):
    job = launch(2, [sys.executable, HERE / "../../examples/ranks.py", "--job"], TARGET=device)
    assert job.returncode == 0 and job.stdout.count("agrees with NumPy") == 2, job.stdout


def alone(command, **variables):
    """A process that no launcher of ours has started."""
    isolated = {"OMPI_MCA_ess_singleton_isolated": "1", "OMPI_MCA_btl": "self"}
    environment = os.environ | isolated | variables
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)


@pytest.mark.parametrize(
    ("variables", "is_refused"),
    [
        ({"PMI_RANK": "1", "PMI_SIZE": "2"}, True),
        ({"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_NTASKS": "2"}, True),
        ({"SLURM_JOB_ID": "7", "SLURM_NTASKS": "2"}, False),
    ],
    ids=["hydra", "srun", "batch script"],
)
def test_a_rank_of_another_launcher_does_not_take_itself_for_all(script, variables, is_refused):
    job = alone(script("print(comm.size())"), **variables)
    assert ("has 2 ranks, but this launcher cannot be joined" in job.stderr) == is_refused
    assert job.stdout == ("" if is_refused else "1\n")


@pytest.mark.parametrize(
    ("compiler", "cause"), [("absent", "There is no program 'absent'"), ("cc", "mpi.h")]
)
def test_the_absence_of_mpi_is_a_clear_error(script, compiler, cause):
    error = alone(script(""), MPICC=compiler).stderr.partition("RuntimeError: ")[2]
    assert "need MPI and its headers" in error and cause in error


def test_a_forked_child_is_no_rank(script):
    text = """
        x = np.ones(4, "float32")
        comm.all_reduce(x)
        if os.fork() == 0:
            try:
                comm.all_reduce(x)
            except RuntimeError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
        print(comm.all_reduce(x))
    """
    refusal, result = alone(script(text)).stdout.splitlines()
    assert "a forked process is not a rank" in refusal and result == "[1. 1. 1. 1.]"


@pytest.mark.parametrize("by_library", [False, True])
def test_mpi_that_was_started_for_one_thread_is_called_from_no_other(script, by_library):
    command = script("print('sum', comm.all_reduce(np.ones(1, 'int32')))")
    start = (
        "import ctypes\nmpi = ctypes.CDLL('libmpi.so.40', ctypes.RTLD_GLOBAL)\nmpi.MPI_Init(0, 0)\n"
    )
    command[1].write_text(start + command[1].read_text())
    job = alone(command, TILEWRIGHT_COMM_FORCE_LIBRARY=str(int(by_library)))
    assert "MPI_THREAD_SERIALIZED" in job.stderr if by_library else job.stdout == "sum [1]\n"
