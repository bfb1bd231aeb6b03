#pragma once

namespace tw {

/// The constants of `gemm_time`. All but the factors and the norm are in microseconds.
struct GemmCosts {
  double launch;        ///< Once, with the first loads' latency and the timer's own share.
  double cluster;       ///< Once, if clusters multicast.
  double split_k;       ///< For each round of tiles whose accumulators are added across blocks.
  double add_up;        ///< Once, if a second kernel adds parts up.
  double partial;       ///< For each element of each such part, on the whole chip.
  double store;         ///< For each element of a tile's result, on its SM.
  double hidden_store;  ///< A factor of that, for blocks that share their SM.
  double ragged_line;   ///< A factor of that, if the tile's rows are not whole cache lines.

  double handover;    ///< Once, if stream-K cuts tiles.
  double lost_in_l2;  ///< It also loses so many rounds, over the longer side of a tile.

  double shared;   ///< For each byte that goes into or out of an SM's shared memory.
  double mma;      ///< For each accumulator and byte of K, on its SM.
  double latency;  ///< Of a load. The stages that are in flight share it.
  double receive;  ///< For each byte that an SM takes in.
  double memory;   ///< For each byte of the operands, on the whole chip.

  double l2_read;     ///< For each byte that any SM asks for, on the whole chip.
  double l2_deliver;  ///< For each byte that any SM takes in, on the whole chip.
  double l2_outside;  ///< For each of those that lies outside its operand.

  double straddle_32;  ///< For each byte that an SM asks for, if rows are aligned to only 32 bytes.
  double straddle_16;  ///< The same for 16 bytes.
  double l2_straddle;  ///< The factor of those two that the whole chip bears.

  double norm;  ///< The limits overlap, but not wholly: they add up in this norm.
};

/// What `python benchmarks/fit.py fit` prints. Other GPUs borrow it.
inline constexpr GemmCosts kH100Costs{
    .launch = 4.5,
    .cluster = 0.3,
    .split_k = 1.2,
    .add_up = 2.35,
    .partial = 1.52e-06,
    .store = 6.43e-05,
    .hidden_store = 0.3,
    .ragged_line = 1.24,
    .handover = 7.86,
    .lost_in_l2 = 7.62,
    .shared = 3.65e-06,
    .mma = 1e-07,
    .latency = 0.74,
    .receive = 3e-06,
    .memory = 3.24e-07,
    .l2_read = 4.66e-08,
    .l2_deliver = 8.43e-09,
    .l2_outside = 1.68e-07,
    .straddle_32 = 3.74e-06,
    .straddle_16 = 9.72e-06,
    .l2_straddle = 0.00968,
    .norm = 3.49,
};

}  // namespace tw
