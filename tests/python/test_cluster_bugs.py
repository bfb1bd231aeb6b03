"""Clusters with one mistake each, which the simulator must name, and which run clean once mended.

Each body has its mistake if `bug` is true, and the report must mention a line marked `# !`. When
mended, it leaves the tile `mine` of the other block in `theirs`, and stores that.
"""

import inspect
import re
import types

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as T

CASES = []


def planted(message):
    def add(body):
        CASES.append(pytest.param(body, message, id=body.__name__))
        return body

    return add


def swapped(body, bug, seed, x):
    macro = T.macro(body)

    @T.prim_func
    def program(X: T.Tensor((4, 256), "float32"), Y: T.Tensor((4, 256), "float32")):
        with T.ClusterKernel(4, cluster_dims=2) as b:
            mine = T.alloc_shared((256,), "float32")
            theirs = T.alloc_shared((256,), "float32")
            T.copy(X[b, :], mine)
            names = {"X": X, "b": b, "out": Y[b, :], "other": 1 - T.block_rank_in_cluster()}
            macro(types.SimpleNamespace(mine=mine, theirs=theirs, **names), bug)

    kernel = tw.compile(program, target="sim -arch=sm_90a")
    kernel._configure_simulator(seed=seed)
    y = np.full_like(x, np.nan)
    kernel(x, y)
    return y


@planted("which may not have started; put T.cluster_sync before this")
def store_to_a_block_that_has_not_started(k, bug):
    if not bug:
        T.cluster_sync()
    T.copy_cluster(k.mine, k.theirs, dst_block=k.other)  # !
    T.cluster_sync()
    T.copy(k.theirs, k.out)


@planted("race on theirs.*no barrier orders them")
def read_before_the_barrier(k, bug):
    T.cluster_sync()
    T.copy_cluster(k.mine, k.theirs, dst_block=k.other)  # !
    T.cluster_arrive()
    if not bug:
        T.cluster_wait()
    T.copy(k.theirs, k.out)
    if bug:
        T.cluster_wait()


@planted("race on theirs.*no barrier orders them")
def data_behind_a_relaxed_arrival(k, bug):
    T.cluster_sync()
    T.copy_cluster(k.mine, k.theirs, dst_block=k.other)  # !
    (T.cluster_arrive_relaxed if bug else T.cluster_arrive)()
    T.cluster_wait()
    T.copy(k.theirs, k.out)
    T.cluster_sync()


@planted("race on theirs.*a copy from another block")
def read_before_the_copy_has_landed(k, bug):
    landed = T.alloc_cluster_barrier(1)
    T.copy_cluster(k.mine, k.theirs, dst_block=k.other, remote_barrier=landed)  # !
    T.cluster_sync()
    if bug:
        T.copy(k.theirs, k.out)
    T.barrier_wait(landed, 0)
    T.copy(k.theirs, k.out)
    T.cluster_sync()


@planted("race on mine.*a copy to another block")
def source_overwritten_under_way(k, bug):
    landed = T.alloc_cluster_barrier(1)
    T.copy_cluster(k.mine, k.theirs, dst_block=k.other, remote_barrier=landed)  # !
    T.barrier_wait(landed, 0)
    if not bug:
        T.cluster_sync()
    T.copy(k.theirs, k.mine)
    T.copy(k.mine, k.out)
    T.cluster_sync()


@planted(r"exits while mine\S* is in use: it has not waited for a copy to another block")
def sender_exits_early(k, bug):
    landed = T.alloc_cluster_barrier(1)
    T.copy_cluster(k.mine, k.theirs, dst_block=k.other, remote_barrier=landed)  # !
    T.barrier_wait(landed, 0)
    T.copy(k.theirs, k.out)
    if not bug:
        T.cluster_sync()


@planted("exits while .* is in use")
def receiver_exits_early(k, bug):
    done = T.alloc_cluster_barrier(128)
    T.copy(k.X[k.b ^ 1, :], k.out)
    T.barrier_arrive(done, k.other)  # !
    if not bug:
        T.barrier_wait(done, 0)


@planted("landed.* is not initialised|race on landed")
def barrier_of_another_block_is_not_ready(k, bug):
    landed = (T.alloc_barrier if bug else T.alloc_cluster_barrier)(1)
    T.copy_cluster(k.mine, k.theirs, dst_block=k.other, remote_barrier=landed)  # !
    T.barrier_wait(landed, 0)
    T.copy(k.theirs, k.out)
    T.cluster_sync()


@planted("deadlock.*lacks 1 of 2 arrivals")
def barrier_counts_too_many(k, bug):
    landed = T.alloc_cluster_barrier(2 if bug else 1)
    T.copy_cluster(k.mine, k.theirs, dst_block=k.other, remote_barrier=landed)
    T.barrier_wait(landed, 0)  # !
    T.copy(k.theirs, k.out)
    T.cluster_sync()


@planted("deadlock.*the cluster's barrier has 128 of 256 threads")
def blocks_wait_in_different_orders(k, bug):
    landed = T.alloc_cluster_barrier(1)
    if bug and k.other == 0:
        T.cluster_sync()  # !
    T.copy_cluster(k.mine, k.theirs, dst_block=k.other, remote_barrier=landed)
    T.barrier_wait(landed, 0)
    T.copy(k.theirs, k.out)
    T.cluster_sync()


@planted("arrives at the cluster's barrier again, without T.cluster_wait")
def arrival_twice(k, bug):
    T.cluster_arrive()
    if not bug:
        T.cluster_wait()
    T.cluster_sync()  # !
    T.copy(k.X[k.b ^ 1, :], k.out)


@planted("needs its own T.cluster_arrive first")
def wait_without_arrival(k, bug):
    if not bug:
        T.cluster_arrive()
    T.cluster_wait()  # !
    T.copy(k.X[k.b ^ 1, :], k.out)


@planted("a cluster of 2 has no block of rank 2")
def rank_outside_the_cluster(k, bug):
    T.cluster_sync()
    T.copy_cluster(k.mine, k.theirs, dst_block=k.other + int(bug))  # !
    T.cluster_sync()
    T.copy(k.theirs, k.out)


@planted("race on mine.*a TMA load's write")
def multicast_over_a_tile_in_use(k, bug):
    landed = T.alloc_cluster_barrier(128)
    if not bug:
        T.cluster_sync()
    T.tma_copy(k.X[0, :], k.mine, barrier=landed, cluster_mask=0b11)  # !
    T.barrier_arrive(landed)
    T.barrier_wait(landed, 0)
    T.copy(k.X[k.b ^ 1, :], k.out)


@pytest.mark.parametrize(("body", "message"), CASES)
def test_the_mistake_is_named(body, message):
    lines, first = inspect.getsourcelines(body)
    (marked,) = (first + i for i, line in enumerate(lines) if line.endswith("# !\n"))
    x = np.random.default_rng(0).standard_normal((4, 256), "float32")
    for seed in range(4):
        np.testing.assert_array_equal(swapped(body, False, seed, x), x[[1, 0, 3, 2]])
        with pytest.raises(tw.KernelFault, match=f"(?s){message}") as caught:
            swapped(body, True, seed, x)
        assert re.search(rf"test_cluster_bugs\.py:{marked}\b", str(caught.value))
