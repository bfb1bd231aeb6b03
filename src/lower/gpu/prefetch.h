#pragma once

#include "lower/gpu/gpu_context.h"

namespace tw {

/// In pipelined loops, has the threads themselves start copies `stages - 1` iterations early, with
/// cp.async, into tiles that are used in turn. It takes the copies that no producer took.
Stmt prefetch_copies(const Stmt& body, GpuContext& context, int most_stages);

/// The instructions that start an asynchronous copy.
Stmt expand_async_copy(const Copy& copy, const SourceLoc& loc, GpuContext& context);

}  // namespace tw
