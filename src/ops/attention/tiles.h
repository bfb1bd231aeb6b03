#pragma once

#include "ops/call.h"

/// The cost models that pick the tiles of attention.
namespace tilewright::ops {

struct AttentionTiles {
  int queries, keys, stages = 1, threads = 128;
  int unit = 16;  ///< Heads are padded to a multiple of so many elements.
  /// Forwards, the number of tiles is made even, so that pairs of blocks can share their loads.
  bool is_paired = false;

  auto operator<=>(const AttentionTiles&) const = default;
};

/// What a user's functions and dropout ask of a thread's registers.
enum class Burden : uint8_t { None, Light, Heavy };

struct Workload {
  int64_t heads;  ///< In all sequences.
  int64_t queries, keys;
  int size, value_size, element_bytes, stored_bytes;  ///< The last is for keys and values.
  bool widens;     ///< Those are copied to 16 bits before they are multiplied.
  bool is_masked;  ///< Rows differ in the keys that they see.
  Burden burden;
  int box_bytes = 0;  ///< Of shared memory for each score, which `score_mod` reads.
  int64_t group = 1;  ///< So many heads share their keys.

  auto operator<=>(const Workload&) const = default;
};

/// Takes the place of the cost models' choices on this thread, so that tiles can be measured.
extern thread_local std::optional<AttentionTiles> overruling_attention_tiles;

AttentionTiles forward_tiles(const Processor& processor, const Workload& work);
AttentionTiles backward_tiles(const Processor& processor, const Workload& work);

/// Whether the registers are too few for a block to find all three gradients at speed.
bool needs_two_passes(const Processor& processor, const Workload& work);

/// For the pass that finds only the gradients of queries.
AttentionTiles query_gradient_tiles(const Processor& processor, const Workload& work);

/// Among how many blocks a backward pass should share the heads of a group.
int64_t parts_of_group(const Processor& processor, const Workload& work,
                       const AttentionTiles& tiles);

}  // namespace tilewright::ops
