"""Four kernels, each in many spellings that mean the same.

Each function takes the words that say how to depart from the usual form. `REWRITES` has them in
groups, of which any one from each can be combined.
"""

from functools import partial

import tilewright.language as T

HALF, FLOAT = T.bfloat16, T.float32
LOADS = (
    *("load by a loop", "load by a guarded loop", "load by a flat loop", "load by vectors"),
    *("load after clearing", "load by rows", "load by halves", "load through a fragment"),
)
EXITS = ("guard", "break", "continue", "late break")
REWRITES = {
    "gemm": [
        LOADS,
        ("B first", "loads in both arms"),
        ("clear by the GEMM", "clear in the loop", "clear in one arm"),
        ("barriers", "GEMM by halves"),
        ("ReLU in place", "store through shared"),
        (*EXITS, "counted offset"),
    ],
    "attention": [
        ("mask by an if", "mask by a choice", "mask by a sum", "finite mask"),
        ("row sum last",),
        ("rescale early", "rescale last"),
        ("V first", "K and V in one loop"),
        ("barriers",),
        ("store through Q's tile",),
        ("load by a loop",),
        (*EXITS, "counted extent"),
    ],
    "backward": [("dP early",), ("dV last",), ("mask by an if",), ("loads first",), ("guard",)],
    "scan": [("state first",), ("mask by an if",), ("loads apart",), ("load by a loop",)],
}


@T.macro
def load(tensor, at, tile, ways=()):
    """Fills a tile from the matrix of `tensor` that `at` names, and the corner within it."""
    outer, row, column = at[:-2], at[-2], at[-1]
    rows, columns = tile.shape
    if "load by a loop" in ways:
        for j, i in T.Parallel(columns, rows):
            tile[i, j] = tensor[(*outer, row + i, column + j)]
    elif "load by a guarded loop" in ways:
        for i, j in T.Parallel(rows, columns):
            if row + i < tensor.shape[-2] and column + j < tensor.shape[-1]:
                tile[i, j] = tensor[(*outer, row + i, column + j)]
            else:
                tile[i, j] = 0
    elif "load by a flat loop" in ways:
        for n in T.Parallel(rows * columns):
            i, j = n // columns, n % columns
            tile[i, j] = tensor[(*outer, row + i, column + j)]
    elif "load by vectors" in ways:
        for i, j in T.Parallel(rows, columns // 8):
            for lane in T.vectorized(8):
                tile[i, j * 8 + lane] = tensor[(*outer, row + i, column + j * 8 + lane)]
    elif "load after clearing" in ways:
        T.clear(tile)
        for i, j in T.Parallel(rows, columns):
            if row + i < tensor.shape[-2]:
                tile[i, j] = tensor[(*outer, row + i, column + j)]
    elif "load by halves" in ways:
        T.copy(tensor[at], tile[: rows // 2, :])
        T.copy(tensor[(*outer, row + rows // 2, column)], tile[rows // 2 :, :])
    elif "load by rows" in ways:
        for i in T.serial(rows):
            T.copy(tensor[(*outer, row + i, slice(column, column + columns))], tile[i, :])
    elif "load through a fragment" in ways:
        passing = T.alloc_fragment(tile.shape, tile.dtype)
        T.copy(tensor[at], passing)
        T.copy(passing, tile)
    else:
        T.copy(tensor[at], tile)


@T.macro
def pipelined(step, end, most, size, stages, ways):
    """Calls `step` for each multiple of `size` below `end`, which is from 1 to `most`."""
    count = T.alloc_var(T.int32, 0)
    if "counted extent" in ways:
        while count * size < end:
            count += 1
    leaves = {"guard", "break", "continue", "late break"} & set(ways)
    extent = count if "counted extent" in ways else T.ceildiv(most if leaves else end, size)
    for k in T.Pipelined(extent, num_stages=stages):
        if "break" in ways and k * size >= end:
            break
        if "continue" in ways and not k * size < end:
            continue
        if "guard" not in ways or end > k * size:
            step(k)
        if "late break" in ways and (k + 1) * size >= end:
            break


def gemm(M, N, K, tile, threads, ways=()):
    """C = relu(A B^T). With "gather", the rows of A are those that `Rows` names."""
    rows, columns, depth = tile

    @T.prim_func
    def program(
        A: T.Tensor((M, K), HALF),
        B: T.Tensor((N, K), HALF),
        Rows: T.Tensor((M,), T.int32),
        C: T.Tensor((M, N), HALF),
    ):
        with T.Kernel(T.ceildiv(N, columns), T.ceildiv(M, rows), threads=threads) as (x, y):
            a, b = T.alloc_shared((rows, depth), HALF), T.alloc_shared((columns, depth), HALF)
            c, offset = T.alloc_fragment((rows, columns), FLOAT), T.alloc_var(T.int32, 0)

            @T.macro
            def step(k):
                nonlocal offset
                start = offset if "counted offset" in ways else k * depth
                if "B first" in ways:
                    T.copy(B[x * columns, start], b)
                if "gather" in ways:
                    for i, j in T.Parallel(rows, depth):
                        a[i, j] = A[Rows[y * rows + i], start + j]
                else:
                    load(A, (y * rows, start), a, ways)
                if "loads in both arms" in ways and k % 2 == 0:
                    T.copy(B[x * columns, start // (2 * depth) * (2 * depth)], b)
                elif "B first" not in ways:
                    T.copy(B[x * columns, start], b)
                if "clear in the loop" in ways and k == 0:
                    T.clear(c)
                clears = k == 0 if "clear by the GEMM" in ways else False
                if "barriers" in ways:
                    T.sync_threads()
                if "clear in one arm" in ways and k == 0:
                    T.gemm(a, b, c, transpose_B=True, clear_accum=True)
                elif "GEMM by halves" in ways and "clear in one arm" not in ways:
                    for half in T.serial(2):
                        part = slice(half * depth // 2, half * depth // 2 + depth // 2)
                        T.gemm(
                            a[:, part], b[:, part], c, False, True, clear_accum=clears and half == 0
                        )
                else:
                    T.gemm(a, b, c, transpose_B=True, clear_accum=clears)
                if "barriers" in ways:
                    T.sync_threads()
                if "counted offset" in ways:
                    offset += depth

            if not any(way.startswith("clear") for way in ways):
                T.clear(c)
            pipelined(step, K, K + 4 * depth, depth, 4, ways)
            if "ReLU in place" in ways:
                for i, j in T.Parallel(rows, columns):
                    c[i, j] = T.max(c[i, j], 0)
                T.copy(c, C[y * rows, x * columns])
            elif "store through shared" in ways:
                staged = T.alloc_shared((rows, columns), HALF)
                for i, j in T.Parallel(rows, columns):
                    staged[i, j] = T.max(c[i, j], 0)
                T.copy(staged, C[y * rows, x * columns])
            else:
                for i, j in T.Parallel(rows, columns):
                    C[y * rows + i, x * columns + j] = T.max(c[i, j], 0)

    return program


def attention(heads, length, size, ways=(), tile=128):
    """Causal attention. With "documents", a query sees only the keys of its own."""
    shape, scale = (heads, length, size), size**-0.5 * 1.4426950408889634
    hidden = -1e30 if "finite mask" in ways else -T.infinity(FLOAT)
    masks_later = bool({"mask by an if", "mask by a choice", "mask by a sum"} & set(ways))

    @T.prim_func
    def program(
        Q: T.Tensor(shape, HALF),
        K: T.Tensor(shape, HALF),
        V: T.Tensor(shape, HALF),
        Document: T.Tensor((length,), T.int32),
        Out: T.Tensor(shape, HALF),
    ):
        with T.Kernel(T.ceildiv(length, tile), heads, threads=256) as (x, h):
            q, k, v = (T.alloc_shared((tile, size), HALF) for _ in "qkv")
            s, p = T.alloc_fragment((tile, tile), FLOAT), T.alloc_fragment((tile, tile), HALF)
            out = T.alloc_fragment((tile, size), FLOAT)
            top, shrink, total = (T.alloc_fragment((tile,), FLOAT) for _ in range(3))

            @T.macro
            def mask(n):
                for i, j in T.Parallel(tile, tile):
                    query, key = x * tile + i, n * tile + j
                    sees = key <= query and (
                        "documents" not in ways or Document[key] == Document[query]
                    )
                    if "mask by an if" in ways:
                        if not sees:
                            s[i, j] = hidden
                    elif "mask by a choice" in ways:
                        s[i, j] = s[i, j] if sees else hidden
                    elif "mask by a sum" in ways:
                        s[i, j] += T.if_then_else(sees, 0.0, hidden)
                    else:
                        s[i, j] = T.if_then_else(sees, 0.0, hidden)

            @T.macro
            def rescale():
                for i, j in T.Parallel(tile, size):
                    out[i, j] *= shrink[i]

            @T.macro
            def step(n):
                if "V first" in ways:
                    T.copy(V[h, n * tile, 0], v)
                if "K and V in one loop" in ways:
                    for i, j in T.Parallel(tile, size):
                        k[i, j] = K[h, n * tile + i, j]
                        v[i, j] = V[h, n * tile + i, j]
                else:
                    load(K, (h, n * tile, 0), k, ways)
                if "barriers" in ways:
                    T.sync_threads()
                if not masks_later:
                    mask(n)
                T.gemm(q, k, s, transpose_B=True, clear_accum=masks_later)
                if masks_later:
                    mask(n)
                T.copy(top, shrink)
                T.reduce_max(s, top, clear=False)
                for i in T.Parallel(tile):
                    shrink[i] = T.exp2((shrink[i] - top[i]) * scale)
                    total[i] *= shrink[i]
                if "rescale early" in ways:
                    rescale()
                for i, j in T.Parallel(tile, tile):
                    s[i, j] = T.exp2(s[i, j] * scale - top[i] * scale)
                if "row sum last" not in ways:
                    T.reduce_sum(s, total, clear=False)
                if not {"rescale early", "rescale last"} & set(ways):
                    rescale()
                T.copy(s, p)
                if not {"V first", "K and V in one loop"} & set(ways):
                    T.copy(V[h, n * tile, 0], v)
                if "rescale last" in ways:
                    rescale()
                T.gemm(p, v, out)
                if "row sum last" in ways:
                    T.reduce_sum(s, total, clear=False)

            T.copy(Q[h, x * tile, 0], q)
            T.clear(out)
            T.clear(total)
            T.fill(top, -1e20)
            pipelined(step, (x + 1) * tile, length, tile, 2, ways)
            for i, j in T.Parallel(tile, size):
                out[i, j] /= total[i]
            if "store through Q's tile" in ways:
                T.copy(out, q)
                T.copy(q, Out[h, x * tile, 0])
            else:
                T.copy(out, Out[h, x * tile, 0])

    return program


def backward(heads, length, size, ways=(), keys=128, queries=64):
    """The gradients of causal attention for K and V, given each query's log-sum-exp and dO . O."""
    shape, scale = (heads, length, size), size**-0.5

    @T.prim_func
    def program(
        Q: T.Tensor(shape, HALF),
        K: T.Tensor(shape, HALF),
        V: T.Tensor(shape, HALF),
        dO: T.Tensor(shape, HALF),
        Stats: T.Tensor((2, heads, length), FLOAT),
        dKV: T.Tensor((2, *shape), HALF),
    ):
        with T.Kernel(T.ceildiv(length, keys), heads, threads=256) as (x, h):
            k, v = (T.alloc_shared((keys, size), HALF) for _ in "kv")
            q, do = (T.alloc_shared((queries, size), HALF) for _ in "qo")
            lse, delta = (T.alloc_shared((queries,), FLOAT) for _ in "ld")
            s, dp = (T.alloc_fragment((keys, queries), FLOAT) for _ in "sp")
            p, ds = (T.alloc_fragment((keys, queries), HALF) for _ in "ps")
            dk, dv = (T.alloc_fragment((keys, size), FLOAT) for _ in "kv")
            T.copy(K[h, x * keys, 0], k)
            T.copy(V[h, x * keys, 0], v)
            T.clear(dk)
            T.clear(dv)
            start = 0 if "guard" in ways else x * keys // queries
            for n in T.Pipelined(start, T.ceildiv(length, queries), num_stages=2):
                if "guard" not in ways or (n + 1) * queries > x * keys:
                    T.copy(Q[h, n * queries, 0], q)
                    T.copy(Stats[0, h, n * queries], lse)
                    if "loads first" in ways or "dP early" in ways:
                        T.copy(dO[h, n * queries, 0], do)
                        T.copy(Stats[1, h, n * queries], delta)
                    T.gemm(k, q, s, transpose_B=True, clear_accum=True)
                    if "dP early" in ways:
                        T.gemm(v, do, dp, transpose_B=True, clear_accum=True)
                    for i, j in T.Parallel(keys, queries):
                        s[i, j] = T.exp(s[i, j] * scale - lse[j])
                    for i, j in T.Parallel(keys, queries):
                        if "mask by an if" not in ways:
                            s[i, j] = T.if_then_else(x * keys + i <= n * queries + j, s[i, j], 0)
                        elif x * keys + i > n * queries + j:
                            s[i, j] = 0
                    if "loads first" not in ways and "dP early" not in ways:
                        T.copy(dO[h, n * queries, 0], do)
                        T.copy(Stats[1, h, n * queries], delta)
                    if "dP early" not in ways:
                        T.gemm(v, do, dp, transpose_B=True, clear_accum=True)
                    T.copy(s, p)
                    if "dV last" not in ways:
                        T.gemm(p, do, dv)
                    for i, j in T.Parallel(keys, queries):
                        ds[i, j] = s[i, j] * (dp[i, j] - delta[j]) * scale
                    T.gemm(ds, q, dk)
                    if "dV last" in ways:
                        T.gemm(p, do, dv)
            T.copy(dk, dKV[0, h, x * keys, 0])
            T.copy(dv, dKV[1, h, x * keys, 0])

    return program


def scan(heads, length, size, ways=(), chunk=64):
    """Causal linear attention, chunk by chunk: each query sees a state, and its chunk's keys."""
    shape = heads, length, size

    @T.prim_func
    def program(
        Q: T.Tensor(shape, HALF),
        K: T.Tensor(shape, HALF),
        V: T.Tensor(shape, HALF),
        Out: T.Tensor(shape, HALF),
    ):
        with T.Kernel(heads, threads=128) as h:
            q, k, v = (T.alloc_shared((chunk, size), HALF) for _ in "qkv")
            s, p = T.alloc_fragment((chunk, chunk), FLOAT), T.alloc_fragment((chunk, chunk), HALF)
            state, seen = T.alloc_fragment((size, size), FLOAT), T.alloc_shared((size, size), HALF)
            out = T.alloc_fragment((chunk, size), FLOAT)
            T.clear(state)
            for n in T.Pipelined(T.ceildiv(length, chunk), num_stages=3):
                load(Q, (h, n * chunk, 0), q, ways)
                T.copy(K[h, n * chunk, 0], k)
                if "loads apart" not in ways or "state first" in ways:
                    T.copy(V[h, n * chunk, 0], v)
                if "state first" in ways:
                    T.copy(state, seen)
                    T.gemm(k, v, state, transpose_A=True)
                T.gemm(q, k, s, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(chunk, chunk):
                    if "mask by an if" not in ways:
                        s[i, j] = T.if_then_else(j <= i, s[i, j], 0)
                    elif i < j:
                        s[i, j] = 0
                T.copy(s, p)
                if "loads apart" in ways and "state first" not in ways:
                    T.copy(V[h, n * chunk, 0], v)
                T.gemm(p, v, out, clear_accum=True)
                if "state first" not in ways:
                    T.copy(state, seen)
                    T.gemm(k, v, state, transpose_A=True)
                T.gemm(q, seen, out)
                T.copy(out, Out[h, n * chunk, 0])

    return program


LARGE = {
    "gemm": partial(gemm, 4096, 6144, 4096, (128, 256, 64), 256),
    "skinny gemm": partial(gemm, 64, 4096, 8192, (64, 128, 64), 128),
    "attention": partial(attention, 32, 6144, 128),
    "backward": partial(backward, 32, 6144, 64),
    "scan": partial(scan, 264, 4096, 64),
}
