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
    .launch = 4.76,
    .cluster = 0.3,
    .split_k = 1.2,
    .add_up = 2.1,
    .partial = 2e-06,
    .store = 6.36e-05,
    .hidden_store = 0.1,
    .ragged_line = 1.28,
    .mma = 1.25e-07,
    .latency = 0.787,
    .receive = 5.46e-06,
    .memory = 3.48e-07,
    .l2_read = 3.4e-08,
    .l2_deliver = 3.87e-08,
    .l2_outside = 2.01e-07,
    .straddle_32 = 3.86e-06,
    .straddle_16 = 1.02e-05,
    .l2_straddle = 0.00754,
    .norm = 3.85,
};

}  // namespace tw
