#pragma once

#include <cstdint>
#include <optional>

#include "ir/type.h"

namespace tw {

/// The GPU instructions that lowered code uses, with their operands.
///
/// `smem` and `bar` are uint32 shared addresses, `gmem` is the Address of a global element, `regs`
/// the Address of a local one, and `map` a variable of type TensorMap. Other operands are int32.
/// Registers hold 32 bits: narrower elements share one, the first in the low bits. Coordinates
/// come innermost first. Capitals name the fields of `Modifiers` that an instruction uses.
///
/// A hand-scheduled kernel has some of these at tile level too, where an Address has an index for
/// each axis, and BarrierSync without operands is for the threads that share tile operations there.
enum class Opcode : uint8_t {
  BarrierSync,    ///< (id, threads): bar.sync.
  BarrierArrive,  ///< (id, threads): bar.arrive.
  WarpSync,       ///< (): bar.warp.sync over the whole warp; or (lane mask) if COUNT is 1.
  ClusterSync,    ///< (): barrier.cluster.arrive and wait, by every thread that has not exited.
  /// (): barrier.cluster.arrive. If COUNT is 1 it is relaxed, and orders no access before it.
  ClusterArrive,
  ClusterWait,  ///< (): barrier.cluster.wait, by a thread that has arrived.
  GridSync,     ///< (): waits for all blocks of a cooperative launch. One thread of each runs it.
  /// (): griddepcontrol.wait. A launch that has this may start before the stream's earlier kernels
  /// are over, and must not touch a tensor until it is past it.
  AwaitEarlierKernels,
  AdmitLaterKernels,  ///< (): griddepcontrol.launch_dependents.
  Elect,  ///< (regs result): elect.sync; the int32 result is 1 in one lane, 0 in the others.
  /// (regs result, regs value, lane): shfl.sync.idx of 32 bits over the whole warp. If COUNT is 1,
  /// a lane mask follows.
  Shuffle,
  /// (regs result, predicate): vote.sync.ballot over the whole warp, a bit for each lane in which
  /// the int32 is not zero. If COUNT is 1, a lane mask follows, and other lanes' bits mean nothing.
  Ballot,
  /// (regs result, value): over the whole warp, a bit for each lane whose value has the same COUNT
  /// low bits. If those are all 32, a lane mask follows, as for Ballot.
  Match,
  ActiveLanes,  ///< (regs result): activemask, a bit for each lane that runs this with the thread.
  /// (regs result, regs value): redux.sync over the whole warp, by the BinaryOp COUNT. DTYPE is I32
  /// or U32.
  Reduce,
  Sleep,     ///< (): nanosleep for about COUNT nanoseconds.
  Prefetch,  ///< (gmem): prefetch.global.L2 of the line that holds the element.
  /// (smem, regs, rank): COUNT bytes, 1 to 16, to that place in the cluster's block of that rank.
  StoreRemote,
  /// (smem to, smem from, bar, bytes, rank): cp.async.bulk to another block of the cluster, whose
  /// barrier counts the bytes. They are a multiple of 16, and so are both addresses.
  CopyRemote,
  /// (regs d, uint32 a, uint32 b, uint32 c): d = a b + c on pairs of DTYPE, F16 or BF16.
  FmaPairs,
  MaskAndSet,  ///< (regs d, uint32 a, uint32 mask, uint32 bits): d = a & mask | bits, as one lop3.

  FenceMemory,           ///< (): fence.acq_rel within REACH, or fence.sc if COUNT is 1.
  FenceProxyAsync,       ///< (): fence.proxy.async.shared::cta, or .global if COUNT is 1.
  FenceBarrierInit,      ///< (): fence.mbarrier_init.release.cluster.
  MbarrierInit,          ///< (bar, arrivals).
  MbarrierArrive,        ///< (bar).
  MbarrierArriveRemote,  ///< (bar, rank): on that barrier in the cluster's block of that rank.
  MbarrierArriveExpect,  ///< (bar, bytes): mbarrier.arrive.expect_tx.
  MbarrierArriveExpectRemote,  ///< (bar, bytes, rank): likewise, in the block of that rank.
  MbarrierExpect,              ///< (bar, bytes): mbarrier.expect_tx.
  /// (bar, parity): until the current phase's parity differs. If COUNT is 1 it polls, as chips
  /// without TMA must.
  MbarrierWait,

  /// (smem, gmem, size): cp.async of COUNT bytes (4, 8 or 16). `size` is COUNT, or 0 to write zeros
  /// and read nothing, in which case `gmem` may be out of bounds.
  CopyAsync,
  CopyAsyncCommit,  ///< ().
  CopyAsyncWait,    ///< (): until at most COUNT of this thread's groups are pending.
  CopyAsyncArrive,  ///< (bar): an arrival, once this thread's copies so far have landed.

  TmaPrefetchMap,    ///< (map).
  TmaLoad,           ///< (smem, map, bar, coordinates...): COUNT is the rank.
  TmaLoadMulticast,  ///< (smem, map, bar, block mask, coordinates...): COUNT is the rank.
  TmaStore,          ///< (smem, map, coordinates...): COUNT is the rank.
  TmaAdd,            ///< Like TmaStore, but adds float32 to the tensor, each element atomically.
  TmaCommit,         ///< ().
  TmaWaitRead,       ///< (): until at most COUNT of this thread's groups still read their source.
  TmaWait,           ///< (): until at most COUNT of this thread's groups are unfinished.

  LoadMatrix,   ///< (regs, smem): ldmatrix of COUNT (1, 2 or 4) matrices; TRANSPOSE_A is `.trans`.
  StoreMatrix,  ///< (regs, smem): stmatrix, likewise.

  /// (regs d, regs a, regs b): mma.sync, d += a b in float32. DTYPE is F16 or BF16 for m16n8k16,
  /// and F32 for m16n8k8 in TF32, which ignores the low 13 bits of its inputs. It is E4M3, E5M2 or
  /// I8 or U8 for m16n8k32; with integers, d is int32. It is F64, like d, for m16n8k4. If COUNT is
  /// 1, it is made of shallower instructions.
  Mma,
  /// (regs d, regs a, regs b): AMD's d += a b, for 16 x 16 sums and 32 bytes of depth. Lane i + 16
  /// g has 8 bytes of row i of a and of column i of b, from byte 8 g; and columns 4 g to 4 g + 3 of
  /// row i of d. DTYPE is F16, BF16, F32 or I8.
  Mfma,

  /// (regs d, uint64 descriptor a, uint64 descriptor b, accumulate): wgmma.mma_async of 64 rows and
  /// COUNT columns into float32, 32 bytes deep. DTYPE is as for Mma. TRANSPOSE_A and TRANSPOSE_B
  /// say that the operand is MN-major.
  Wgmma,
  WgmmaRegisters,  ///< (regs d, regs a, uint64 descriptor b, accumulate): likewise.
  WgmmaFence,      ///< ().
  WgmmaCommit,     ///< ().
  WgmmaWait,       ///< (): until at most COUNT groups are pending.

  /// (regs): keeps the compiler from moving accesses to COUNT registers across this point. DTYPE is
  /// F32 for an accumulator, else U32. It does nothing at run time.
  PinRegisters,

  ReleaseRegisters,  ///< (): setmaxnreg.dec to COUNT, by a whole warpgroup.
  AcquireRegisters,  ///< (): setmaxnreg.inc to COUNT; waits until the block's pool has them.

  // Communication, which CPUs have too. `link` is that of ir/world.h, and `pe` a rank in the world.
  // A `remote` is a `gmem` in a symmetric tensor, and stands for that element of `pe`'s.

  /// (any...): marks that other ranks may learn of all the block has done so far. The operands are
  /// those of what follows, on which the threads must agree. Lowering removes it.
  Publish,
  Observe,  ///< (): marks that other ranks may have changed any tensor. Lowering removes it.
  /// (regs in time, gmem, value, link): waits until the element and the value, of DTYPE, compare as
  /// the Comparison COUNT says, and then acquires. The int32 result is 0 if it has given up.
  AwaitSignal,
  /// (link, remote, gmem, int64 rows, int64 bytes, int64 remote pitch, int64 pitch, pe): rows of
  /// bytes, by the block's first warp. If (remote signal, uint64 value) follow, it then releases by
  /// the RemoteAction COUNT. With DEFERS, the local side is in use until a RemoteQuiet.
  RemotePut,
  RemoteGet,  ///< Likewise, without a signal.
  /// (link, regs uint64 result, remote, uint64 value, uint64 expected, pe): one thread's
  /// RemoteAction COUNT, on the bits of an element of DTYPE.
  RemoteAccess,
  RemoteFence,  ///< (link): what the block has sent to a rank arrives before what it sends later.
  RemoteQuiet,  ///< (link): waits until all of the block's remote operations are complete.
};

inline constexpr Opcode kLastOpcode = Opcode::RemoteQuiet;

/// The threads for which an atomic operation is indivisible, or a fence orders accesses.
enum class Reach : uint8_t { Block, Device, System };

/// What is written in an instruction's name rather than passed in registers.
struct Modifiers {
  int count = 0;
  DType dtype = DType::U32;
  bool transpose_a = false;
  bool transpose_b = false;
  bool cache_hint = false;  ///< A TMA load has a uint64 policy for L2 before its coordinates.
  Reach reach = Reach::Device;
  bool defers = false;
  std::optional<DType> dtype_b{};  ///< That of a GEMM's b, if it is another of the same kind.
  bool negates = false;            ///< A wgmma of floats subtracts its product.
  /// A proxy fence, a remote arrival or a wait at an mbarrier has the scope of the cluster, and not
  /// that of the block.
  bool cluster_wide = false;
  /// A TMA load's coordinates are where its map's walk starts. Just before them stands an offset
  /// for each axis of the walk, which is added to every pixel's place.
  bool im2col = false;
  /// If not negative, a matrix instruction is twice as deep, its a is sparse, and its last operand
  /// is a register of metadata. For 16-bit operands, that counts in this pair of each four lanes.
  int selector = -1;

  bool is_sparse() const { return selector >= 0; }
  bool operator==(const Modifiers&) const = default;
};

std::string to_string(Opcode opcode);
std::string to_string(Reach reach);

}  // namespace tw
