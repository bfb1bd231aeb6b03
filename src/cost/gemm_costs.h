#pragma once

namespace tw {

/// The constants of `gemm_time`. All but the factors and the norm are in microseconds.
struct GemmCosts {
  double launch;    ///< Once, with the first loads' latency and the timer's own share.
  double fill;      ///< Once, for each byte of a stage.
  double handover;  ///< Once, if stream-K cuts tiles.

  double cluster;       ///< Once, if clusters multicast.
  double in_step;       ///< A factor of the loop's time, then.
  double pair_latency;  ///< And one of the latency.

  double split_k;   ///< For each round of tiles whose accumulators are added across blocks.
  double exchange;  ///< For each of those accumulators.
  double split_l2;  ///< A factor of what such blocks cost L2.
  double add_up;    ///< Once, if a second kernel adds parts up.
  double part;      ///< For each such part.
  double partial;   ///< For each element of each, on the whole chip.

  double store;         ///< For each element of a tile's result, on its SM.
  double ragged_line;   ///< A factor of that, if the tile's rows are not whole cache lines.
  double ragged_row;    ///< Another, if the result's rows are not whole sectors.
  double turned_store;  ///< Another, if the tile is turned.

  double shared;         ///< For each byte that goes into or out of an SM's shared memory.
  double turned_shared;  ///< A factor of that, if the tile is turned.
  double mma;            ///< For each accumulator and byte of K, on its SM.
  double power;          ///< The same on the whole chip, whose clock falls as more SMs work.
  double turned_mma;     ///< A factor of those two, if the tile is turned.
  double iteration;      ///< For each of a block's.
  double latency;        ///< Of a load. The stages that are in flight share it.
  double memory;         ///< For each byte of the operands, on the whole chip.
  double written;        ///< A factor of that, for the result.

  double l2_read;     ///< For each byte that any SM asks for, on the whole chip.
  double l2_outside;  ///< For each byte that an SM takes in from outside its operand.

  double straddle_32;  ///< For each byte that an SM asks for, if rows are aligned to only 32 bytes.
  double straddle_16;  ///< The same for 16 bytes.
  double l2_straddle;  ///< The factor of those two that the whole chip bears.

  double norm;  ///< The limits overlap, but not wholly: they add up in this norm.
};

/// What `python benchmarks/fit.py fit` prints for an H100. Other GPUs borrow it.
inline constexpr GemmCosts kFittedCosts{
    .launch = 4.24,
    .fill = 1.03e-05,
    .handover = 6.87,
    .cluster = 0.146,
    .in_step = 1.02,
    .pair_latency = 1.49,
    .split_k = 0.834,
    .exchange = 6.87e-05,
    .split_l2 = 1.29,
    .add_up = 2.11,
    .part = 0.0382,
    .partial = 1.49e-06,
    .store = 3.54e-05,
    .ragged_line = 1.4,
    .ragged_row = 1.77,
    .turned_store = 1.67,
    .shared = 3.3e-06,
    .turned_shared = 0.73,
    .mma = 6.78e-08,
    .power = 5.88e-10,
    .turned_mma = 1.04,
    .iteration = 0.0895,
    .latency = 0.468,
    .memory = 3.12e-07,
    .written = 0.762,
    .l2_read = 6.43e-08,
    .l2_outside = 1.56e-07,
    .straddle_32 = 5.37e-06,
    .straddle_16 = 1.24e-05,
    .l2_straddle = 0.00663,
    .norm = 3.75,
};

/// The same for a GPU whose memory has this nominal rate.
inline GemmCosts costs_with_bandwidth(double bytes_per_second) {
  constexpr double kOfH100 = 3.35e12;
  GemmCosts costs = kFittedCosts;
  costs.memory *= kOfH100 / bytes_per_second;
  return costs;
}

}  // namespace tw
