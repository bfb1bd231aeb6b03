#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace tw::primitives {

/// The sizes that suit an architecture; tuning.cpp has their table and their meanings. They decide
/// the order of floating-point sums, so none depends on the number of processors at hand.
struct Tuning {
  int64_t map_tile, visit_tile, map_threads;
  int64_t reduce_threads, reduce_bytes, reduce_blocks;
  int64_t scan_threads, scan_bytes, scan_blocks_per_sm;
  int64_t select_threads, select_bytes, select_blocks_per_sm;
  int64_t lookback_fan, lookback_pause;
  int64_t histogram_threads, histogram_bytes, histogram_blocks, histogram_counters;
  int64_t radix_threads, radix_bytes, radix_heavy_bytes, radix_blocks_per_sm;
  int64_t radix_window, radix_wide_from;
  int64_t merge_threads, merge_tile;
  int64_t line_threads, line_items, line_bytes;
  int64_t group_items;
  int64_t task_items;

  static Tuning for_arch(const std::string& arch);

  /// For tests and sweeps: values that replace the table's from now on. Throws
  /// std::invalid_argument for an unknown name.
  static void override_with(const std::map<std::string, int64_t>& values);
};

}  // namespace tw::primitives
