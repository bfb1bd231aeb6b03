#include "lower/place.h"

#include <algorithm>
#include <utility>

#include "ir/traverse.h"
#include "support/integer.h"

namespace tw {
namespace {

/// A swizzle is a function of the address, and repeats every eight lines. TMA wants
/// 128, but moves no less than 16 bytes.
int64_t alignment_of(const Buffer& buffer) {
  if (buffer->holds_barriers) return 8;
  if (buffer.storage_bytes() < 16) return 16;
  if (buffer->is_pinned && buffer.storage_bytes() >= 256)
    return 1024;  // It may be swizzled by hand.
  const bool swizzled = buffer->panels && buffer->panels->swizzled;
  return swizzled ? 8 * buffer->panels->width * bytes(buffer->dtype) : 128;
}

/// Reusing the memory of a buffer this small would save less than the barrier that it takes.
constexpr int64_t kNotWorthSharing = 128;

class Follower final : public Visitor {
 public:
  Follower(Scope scope, std::set<Buffer> hoisted) : scope_(scope), hoisted_(std::move(hoisted)) {}

  Lifetimes of;

  using Visitor::visit;
  void visit(const Buffer& buffer) override {
    if (buffer.in(scope_)) of[buffer].include(now_);
  }

  void visit(const Stmt& s) override {
    const int start = ++now_;
    if (const auto* op = s.as<Allocate>()) {
      if (!hoisted_.contains(op->buffer)) born_[op->buffer] = start;
      return;
    }
    visit_children(s);
    if (!s.as<For>() && !s.as<While>() && !s.as<Parallel>()) return;
    for (auto& [buffer, lifetime] : of) {
      if (lifetime.last < start || born_[buffer] > start) continue;
      lifetime.include(start);
      lifetime.include(now_);
    }
  }

 private:
  Scope scope_;
  std::set<Buffer> hoisted_;
  std::map<Buffer, int> born_;
  int now_ = 0;
};

}  // namespace

Placement Placement::of(const Stmt& body) {
  Placement placement;
  for_each<Allocate>(body, [&](const Allocate& op) {
    if (op.offset < 0) return;
    placement.offsets[op.buffer] = op.offset;
    placement.bytes = std::max(placement.bytes, op.offset + op.buffer.storage_bytes());
  });
  return placement;
}

int64_t Placement::bytes_with(const Buffer& buffer) const {
  return round_up(bytes, alignment_of(buffer)) + buffer.storage_bytes();
}

void Placement::append(const Buffer& buffer) {
  bytes = bytes_with(buffer);
  offsets[buffer] = bytes - buffer.storage_bytes();
}

bool Placement::overlap(const Buffer& a, const Buffer& b) const {
  return offsets.at(a) < offsets.at(b) + b.storage_bytes() &&
         offsets.at(b) < offsets.at(a) + a.storage_bytes();
}

Stmt Placement::apply(const Stmt& body) const {
  return rewrite<Allocate>(body, [&](const Allocate& op, const Stmt& s) {
    if (!op.buffer.in(Scope::Shared)) return s;
    const auto found = offsets.find(op.buffer);
    return found == offsets.end() ? Stmt() : Stmt(s.loc(), Allocate{op.buffer, found->second});
  });
}

Lifetimes lifetimes_in(const Stmt& body, const std::set<Buffer>& lasting,
                       const std::set<Buffer>& hoisted) {
  Follower follower(Scope::Shared, hoisted);
  follower.visit(body);
  for (auto& [buffer, lifetime] : follower.of) {
    if (lasting.contains(buffer)) lifetime = Lifetime::always();
  }
  return follower.of;
}

Lifetimes lifetimes_of_fragments(const Stmt& body) {
  Follower follower(Scope::Fragment, {});
  follower.visit(body);
  return follower.of;
}

Placement place_shared(Lifetimes lifetimes) {
  for (auto& [buffer, lifetime] : lifetimes) {
    if (buffer.storage_bytes() <= kNotWorthSharing) lifetime = Lifetime::always();
  }
  std::vector<Buffer> buffers;
  for (const auto& [buffer, lifetime] : lifetimes) buffers.push_back(buffer);
  std::ranges::stable_sort(buffers, std::greater(), &Buffer::storage_bytes);

  Placement placement;
  for (const Buffer& buffer : buffers) {
    std::vector<std::pair<int64_t, int64_t>> taken;
    for (const auto& [other, start] : placement.offsets) {
      if (lifetimes[other].meets(lifetimes[buffer]))
        taken.emplace_back(start, start + other.storage_bytes());
    }
    std::ranges::sort(taken);
    int64_t offset = 0;
    for (const auto& [start, end] : taken) {
      if (offset + buffer.storage_bytes() <= start) break;
      offset = std::max(offset, round_up(end, alignment_of(buffer)));
    }
    placement.offsets[buffer] = offset;
    placement.bytes = std::max(placement.bytes, offset + buffer.storage_bytes());
  }
  return placement;
}

}  // namespace tw
