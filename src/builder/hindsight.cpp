/// Values that a front end has held on to without a snapshot, and that need one after all.

#include <algorithm>
#include <set>
#include <span>

#include "analysis/effects.h"
#include "builder/builder.h"
#include "ir/traverse.h"

namespace tw {

Builder::Moment Builder::now() const { return {frames_.size() - 1, frames_.back().stmts.size()}; }

Expr Builder::as_it_was(const Moment& then, const Expr& value) {
  if (then == now() || then.first >= frames_.size() || !reads_memory(value)) return value;
  std::set<Buffer> read;
  for (const Buffer& buffer : effects_of(value).reads) read.insert(memory_of(buffer));
  const auto overwrites = [&](const Stmt& s) {
    return std::ranges::any_of(effects_of(s).writes,
                               [&](const Buffer& each) { return read.contains(memory_of(each)); });
  };
  // A loop that has begun since may yet get a store that its next iteration would see.
  const auto may_overwrite = [&](const Frame& later) {
    return (later.kind != FrameKind::Then && later.kind != FrameKind::Else) ||
           std::ranges::any_of(later.stmts, overwrites);
  };
  Frame& frame = frames_[then.first];
  const auto since = std::span(frame.stmts).subspan(std::min(then.second, frame.stmts.size()));
  if (std::ranges::none_of(since, overwrites) &&
      std::ranges::none_of(std::span(frames_).subspan(then.first + 1), may_overwrite))
    return value;

  require_usable(value);
  const Var var("earlier", value.type());
  const Stmt let{loc_, Let{var, value}};
  // It shares the place of the statement that it precedes, so that other moments stay right.
  if (since.empty()) {
    frame.stmts.push_back(let);
  } else {
    since.front() = block({let, since.front()});
  }
  in_scope_.insert(var.id());
  frame.names.push_back(var.id());
  definitions_.add(var, value);
  return var;
}

}  // namespace tw
