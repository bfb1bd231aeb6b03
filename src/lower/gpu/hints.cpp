#include "lower/gpu/hints.h"

#include "analysis/contiguity.h"
#include "analysis/teams.h"
#include "ir/traverse.h"
#include "lower/gpu/gathers.h"
#include "lower/gpu/tma.h"

namespace tw {
namespace {

std::string obstacle_to_engine(const Copy& copy, const GpuContext& context) {
  const Buffer& tensor = copy.source.buffer;
  const int64_t piece = kVectorBytes / bytes(tensor->dtype);
  if (!context.options.tma) return "TL_DISABLE_TMA_LOWER is set";
  if (!context.options.warp_specialization) return "TL_DISABLE_WARP_SPECIALIZED is set";
  if (copy.source.axes.back() != tensor.rank() - 1)
    return cat("the tile does not run along the last axis of '", tensor->name, "'");
  if (vector_limit(tensor, context.facts) < piece)
    return cat("the rows of '", tensor->name,
               "' do not start on multiples of 16 bytes; pad them to a multiple of ", piece,
               " elements");
  if (!context.facts.divides(piece, copy.source.origin.back()))
    return cat("the first column, ", copy.source.origin.back(),
               ", is not known to be a multiple of ", piece);
  if (!tma_can_address(copy.source, context.facts))
    return cat("'", tensor->name, "' has more than 5 axes, or 64-bit indices");
  if (!box_for(copy.destination, 1))
    return "the tile must be a vector or a matrix, in rows of a multiple of 16 bytes";
  if (context.has_partial_warp()) return "the block's threads are not whole warps";
  return "no producer can be added to this kernel, or it would not pay beside a gather";
}

std::string obstacle_to_running_ahead(const Stmt& s, int stages, const Stmt& body,
                                      const GpuContext& context) {
  const Copy& copy = *s.as<Copy>();
  const Buffer& tensor = copy.source.buffer;
  const Buffer& tile = copy.destination.buffer;
  if (!context.target.has_async_copy)
    return cat(context.target.arch, " has no asynchronous copies");
  if (is_scheduled_by_hand(context.kernel.body))
    return "the kernel schedules itself; use T.tma_copy or T.async_copy";
  if (stages < 2) return "its loop has too few stages; use T.Pipelined(n, num_stages=3)";
  if (tensor->dtype != tile->dtype)
    return cat("it casts; give '", tile->name, "' the dtype ", tensor->dtype,
               ", and cast when reading it");
  if (!copy.destination.is_whole())
    return cat("it fills only a part of '", tile->name, "'; give it a tile of its own");
  if (context.facts.may_alias(effects_of(body).writes, tensor))
    return cat("the kernel also writes '", tensor->name, "'");
  if (!threads_can_start(s, context))
    return cat("its rows are not aligned even to 4 bytes; pad those of '", tensor->name, "'");
  return cat("its place, or whether it happens, depends on what the kernel has computed, or '",
             tile->name, "' is used outside the turn that fills it");
}

}  // namespace

void note_tiles(const Stmt& body, GpuContext& context) {
  for_each_stmt(body, [&](const Stmt& s) {
    const auto* op = s.as<Allocate>();
    if (op && op->buffer.storage_bytes() > 0 &&
        (op->buffer->fragment || op->buffer.in(Scope::Shared)))
      context.tiles.push_back(s);
  });
}

void explain_copies(const Stmt& body, const Pipeline& pipeline, GpuContext& context) {
  std::set<std::pair<std::string_view, int>> started;
  for_each_stmt(pipeline.roles.consumer.body, [&](const Stmt& s) {
    if (starts_filling(s)) started.emplace(s.loc().file(), s.loc().line());
  });
  std::map<const void*, std::pair<Stmt, int>> in_loops;
  std::vector<const void*> order;
  for_each<For>(body, [&](const For& loop) {
    for_each_stmt(loop.body, [&](const Stmt& s) {
      const auto* copy = s.as<Copy>();
      if (!copy || copy->asynchronous || !copy->source.buffer.in(Scope::Global) ||
          pipeline.streams.episodes.contains(copy->destination.buffer))
        return;
      const auto [entry, is_new] = in_loops.try_emplace(s.id(), s, 0);
      entry->second.second = std::max(entry->second.second, loop.stages);
      if (is_new) order.push_back(s.id());
    });
  });
  for (const void* id : order) {
    const auto& [s, stages] = in_loops[id];
    if (!started.contains({s.loc().file(), s.loc().line()})) {
      context.hint(s.loc(), "the threads wait for this copy in every turn, because ",
                   obstacle_to_running_ahead(s, stages, body, context));
    } else if (context.target.has_tma) {
      context.hint(s.loc(), "TMA would leave the threads free, but ",
                   obstacle_to_engine(*s.as<Copy>(), context));
    }
  }
}

}  // namespace tw
