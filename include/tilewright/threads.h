#pragma once

#include <variant>

#include "tilewright/builder.h"

/// For programs that deal with threads, and schedule themselves. Each call means what
/// docs/language.md says of its Python form. A branch on `index` gives some warps a role.
namespace tilewright::threads {

inline constexpr uint32_t kAllLanes = 0xFFFFFFFF;

Value index(Builder& b, Location at = {});

/// What `value` is in a lane of the warp. The lanes of `mask` take part.
Value shuffle(Builder& b, const Value& value, const Value& lane, const Value& mask = kAllLanes,
              Location at = {});
/// A bit for each lane in which `predicate` holds, or whose value has the same bits.
Value ballot(Builder& b, const Value& predicate, const Value& mask = kAllLanes, Location at = {});
Value match(Builder& b, const Value& value, const Value& mask = kAllLanes, Location at = {});

void sync_warp(Builder& b, const Value& mask = kAllLanes, Location at = {});
void sync_block(Builder& b, Location at = {});
void sync_cluster(Builder& b, Location at = {});
void sync_grid(Builder& b, Location at = {});
/// A barrier for so many threads, at which one may also arrive without waiting.
void sync_some(Builder& b, const Value& id, const Value& count, bool waits = true,
               Location at = {});

enum class Reach : uint8_t { Block, Device, System };
/// It acquires and releases.
void fence(Builder& b, Reach reach = Reach::Device, Location at = {});

/// An mbarrier for each count of arrivals. Those for a cluster are ready before any block begins.
Buffer barriers(Builder& b, const std::string& name, const std::vector<int64_t>& arrivals,
                bool for_cluster = false, Location at = {});
/// One arrival of each thread: here, or in the cluster's block of that rank.
void arrive(Builder& b, const Element& barrier, const std::optional<Value>& rank = {},
            Location at = {});
void wait(Builder& b, const Element& barrier, const Value& parity, Location at = {});

/// Starts a copy into a shared tile. The barrier's phase waits for it; or it is a group of its own.
void start_copy(Builder& b, const Slice& from, const Slice& to,
                const std::optional<Element>& barrier = {}, Location at = {});
/// These wait until at most so many groups, or GEMMs, are pending.
void wait_for_copies(Builder& b, int pending = 0, Location at = {});
void wait_for_gemms(Builder& b, int pending = 0, Location at = {});
void wish_for_registers(Builder& b, int count, Location at = {});

Value cluster_rank(Builder& b, Location at = {});
/// Copies into the shared memory of another block, or of those in a mask. With a barrier they are
/// only started.
void copy_to_block(Builder& b, const Slice& from, const Slice& to, const Value& rank,
                   const std::optional<Element>& barrier = {}, Location at = {});
void multicast(Builder& b, const Slice& from, const Slice& to, int mask,
               const std::optional<Element>& barrier = {}, Location at = {});

/// CUDA source for the current kernel, and calls into it. A Slice is passed by its address.
using Argument = std::variant<Value, Slice>;
void include(Builder& b, const std::string& source, Location at = {});
void call(Builder& b, const std::string& function, const std::vector<Argument>& arguments,
          Location at = {});
Value call(Builder& b, DType result, const std::string& function,
           const std::vector<Argument>& arguments, Location at = {});

}  // namespace tilewright::threads
