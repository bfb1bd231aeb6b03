#pragma once

#include "lower/gpu/schedule/live_ranges.h"

namespace tw {

struct AsyncCopies {
  Stmt body;
  std::map<Buffer, int> depths{};
  std::map<Buffer, Declined> declined{};
};

/// In pipelined loops, has the threads themselves start copies `stages - 1` iterations early, with
/// cp.async, into tiles that are used in turn. It takes the copies and gathers that no producer
/// took.
AsyncCopies start_copies_early(const Stmt& body, GpuContext& context, int most_stages);

}  // namespace tw
