#pragma once

namespace tw {

/// The constants of `gemm_time`. All but the factors and the norm are in microseconds.
struct GemmCosts {
  double launch;        ///< Once, with the first loads' latency and the timer's own share.
  double cluster;       ///< Once, if clusters multicast.
  double in_step;       ///< A factor of the loop's time, then.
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
  double memory;   ///< For each byte of the operands, on the whole chip.

  double l2_read;     ///< For each byte that any SM asks for, on the whole chip.
  double l2_deliver;  ///< For each byte that any SM takes in, on the whole chip.
  double l2_outside;  ///< For each of those that lies outside its operand.

  double straddle_32;  ///< For each byte that an SM asks for, if rows are aligned to only 32 bytes.
  double straddle_16;  ///< The same for 16 bytes.
  double l2_straddle;  ///< The factor of those two that the whole chip bears.

  double norm;  ///< The limits overlap, but not wholly: they add up in this norm.
};

/// What `python benchmarks/fit.py fit` prints for an H200. Other GPUs borrow it.
inline constexpr GemmCosts kFittedCosts{
    .launch = 4.54,
    .cluster = 0.209,
    .in_step = 1.02,
    .split_k = 0.877,
    .add_up = 2.23,
    .partial = 1.47e-06,
    .store = 5.78e-05,
    .hidden_store = 0.771,
    .ragged_line = 1.2,
    .handover = 7.11,
    .lost_in_l2 = 11.2,
    .shared = 2.88e-06,
    .mma = 1.46e-07,
    .latency = 0.79,
    .memory = 2.32e-07,
    .l2_read = 2.99e-08,
    .l2_deliver = 2.83e-08,
    .l2_outside = 2.18e-07,
    .straddle_32 = 5.43e-06,
    .straddle_16 = 1.24e-05,
    .l2_straddle = 0.0047,
    .norm = 4.84,
};

/// The same for a GPU whose memory has this nominal rate.
inline GemmCosts costs_with_bandwidth(double bytes_per_second) {
  constexpr double kOfH200 = 4.81e12;
  GemmCosts costs = kFittedCosts;
  costs.memory *= kOfH200 / bytes_per_second;
  return costs;
}

}  // namespace tw
