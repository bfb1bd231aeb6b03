#pragma once

#include "lower/gpu/gpu_context.h"

namespace tw {

/// In pipelined loops, has the threads themselves start copies `stages - 1` iterations early, with
/// cp.async, into tiles that are used in turn. It takes the copies that no producer took,
/// and loops that gather a tile.
Stmt prefetch_copies(const Stmt& body, GpuContext& context, int most_stages);

}  // namespace tw
