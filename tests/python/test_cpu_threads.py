"""The threads of the CPU target: how many there are, blocks that wait, forks and Ctrl-C."""

import functools
import os
import textwrap

import numpy as np
import pytest
from exported import Failure, Library
from host_kernels import run_python

import tilewright as tw
import tilewright.language as T
from tilewright import _native


def meeting(blocks):
    @T.prim_func
    def meet(count: T.Tensor(1, "int32"), seen: T.Tensor(blocks, "int32")):
        with T.Kernel(blocks, threads=1) as b:
            T.atomic_add(count[0], 1)
            while T.atomic_load(count[0]) < blocks:
                pass
            seen[b] = T.atomic_load(count[0]) + b

    return meet


@pytest.mark.parametrize("exported", [False, True])
def test_more_blocks_than_threads_wait_for_each_other(tmp_path, exported):
    blocks = 2 * _native.cpu_share() + 3
    if exported:
        files = tw.build_library(tmp_path / "kernels", {"meet": meeting(blocks)}, targets=["cpu"])
        run = functools.partial(Library(files.library), "meet")
    else:
        run = tw.compile(meeting(blocks), target="cpu")
    for _ in range(2):
        seen = np.full(blocks, -1, "int32")
        run(np.zeros(1, "int32"), seen)
        np.testing.assert_array_equal(seen, np.arange(blocks) + blocks)


@pytest.mark.parametrize("exported", [False, True])
def test_blocks_stop_waiting_for_one_that_has_failed(tmp_path, exported):
    @T.prim_func
    def relay(flags: T.Tensor(2, "int32")):
        with T.Kernel(4, threads=1) as b:
            if b == 2:
                T.device_assert(flags[1] == 1, "not ready")
                T.atomic_store(flags[0], 1)
            while T.atomic_load(flags[0]) == 0:
                pass

    if exported:
        files = tw.build_library(tmp_path / "kernels", {"relay": relay}, targets=["cpu"])
        run = functools.partial(Library(files.library), "relay")
    else:
        run = tw.compile(relay, target="cpu")
    with pytest.raises(Failure if exported else tw.KernelFault, match="not ready"):
        run(np.zeros(2, "int32"))


def test_many_blocks_take_a_lock_in_turn():
    @T.prim_func
    def count(lock: T.Tensor(1, "int32"), total: T.Tensor(1, "int32")):
        with T.Kernel(20_000, threads=1):
            while T.atomic_cas(lock[0], 0, 1, "acquire") != 0:
                pass
            T.atomic_store(total[0], T.atomic_load(total[0]) + 1)
            T.atomic_store(lock[0], 0)

    total = np.zeros(1, "int32")
    tw.compile(count, target="cpu")(np.zeros(1, "int32"), total)
    assert total[0] == 20_000


@pytest.mark.filterwarnings("ignore::tilewright.PerformanceWarning")
def test_a_thread_waits_for_a_later_one_of_its_block():
    @T.prim_func
    def relay(y: T.Tensor(1, "int32")):
        with T.Kernel(1, threads=64):
            flag = T.alloc_shared(1, "int32")
            T.clear(flag)
            T.sync_threads()
            if T.get_thread_binding() == 0:
                while T.atomic_load(flag[0]) == 0:
                    pass
                y[0] = T.atomic_load(flag[0])
            elif T.get_thread_binding() == 63:
                T.atomic_store(flag[0], 7)

    by_hand = {tw.PassConfigKey.TL_DISABLE_THREAD_STORAGE_SYNC: True}
    assert tw.compile(relay, -1, target="cpu", pass_configs=by_hand)().tolist() == [7]


def test_a_forked_child_runs_blocks_that_wait():
    code = """
        import os, signal, warnings
        from test_cpu_threads import meeting
        warnings.simplefilter("ignore")
        kernel = tw.compile(meeting(3), -1, target="cpu")
        kernel(np.zeros(1, "int32"))
        if os.fork() == 0:
            signal.alarm(60)
            print(kernel(np.zeros(1, "int32")))
            os._exit(0)
        os.wait()
    """
    assert run_python(code) == ["[3 4 5]"]


SPINNING = """
    import os, signal, threading
    import tilewright.language as T

    @tw.jit(target={target!r})
    def spin(x: T.Tensor(({blocks},), "uint32"), iterations: T.int64):
        with T.Kernel({blocks}, threads=1) as b:
            for _ in T.serial(iterations):
                T.atomic_add(x[b], 1)

    x = np.zeros({blocks}, "uint32")

    def press_once_it_runs():
        while not x.any():
            pass
        os.kill(os.getpid(), signal.SIGINT)
"""


def run_file(folder, text):
    (path := folder / "program.py").write_text(textwrap.dedent(text))
    return run_python(f"import runpy; runpy.run_path({str(path)!r}, globals())")


@pytest.mark.parametrize("blocks", [1, 5])
@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_ctrl_c_ends_a_kernel_and_the_program_goes_on(tmp_path, target, blocks):
    text = """
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for _ in range(2):
        x[:] = 0
        threading.Thread(target=press_once_it_runs).start()
        try:
            spin(x, 2**60)
        except KeyboardInterrupt:
            print("interrupted")
    x[:] = 0
    spin(x, 3)
    print(set(x.tolist()))
    """
    lines = run_file(tmp_path, SPINNING.format(target=target, blocks=blocks) + text)
    assert lines == ["interrupted", "interrupted", "{3}"]


def test_a_handler_of_the_programs_own_lets_the_kernel_finish(tmp_path):
    text = """
    spin(x, 0)
    signal.signal(signal.SIGINT, lambda *_: print("noted"))
    threading.Thread(target=press_once_it_runs).start()
    spin(x, 3_000_000)
    print(x[0])
    """
    lines = run_file(tmp_path, SPINNING.format(target="cpu", blocks=1) + text)
    assert sorted(lines) == ["3000000", "noted"]


@pytest.mark.parametrize(
    ("membership", "files", "quota"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, 3),
        ("0::/hidden", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 0),
        (
            "3:cpu,cpuacct:/a",
            {"cpu/a/cpu.cfs_quota_us": "400", "cpu/a/cpu.cfs_period_us": "100"},
            4,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 0),
    ],
)
def test_a_containers_quota_is_read(tmp_path, membership, files, quota):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": f"4:cpuset:/x\n{membership}"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert _native.cpu_quota(str(tmp_path)) == quota


@pytest.mark.skipif(_native.cpu_share() < 2, reason="needs two CPUs")
def test_openmp_binding_the_main_thread_takes_no_cpu_away():
    code = """
        import ctypes, os
        ctypes.CDLL("libgomp.so.1")
        tw.compile(scale(), target="cpu")(np.ones((4, 4), "float32"), 2, np.ones((4, 4), "float32"))
        masks = [os.sched_getaffinity(int(thread)) for thread in os.listdir("/proc/self/task")]
        print(len(os.sched_getaffinity(0)), tw._devices.cpu_threads(), len(set().union(*masks)))
    """
    lines = run_python(
        code, OMP_PROC_BIND="true", OPENBLAS_NUM_THREADS="1", TILEWRIGHT_NUM_THREADS=""
    )
    assert lines == [f"1 {_native.cpu_share()} {len(os.sched_getaffinity(0))}"]
