/// The builder's atomic operations, fences and prefetches.

#include "builder/builder.h"
#include "ir/operators.h"

namespace tw {

Expr Builder::atomic(const View& destination, const Expr& value, const Atomic& how) {
  require_atomic(destination.buffer, how);
  require_usable(destination);
  require_usable(value);
  const Buffer& buffer = destination.buffer;
  if (!destination.is_element()) {
    if (how.kind != UpdateKind::Combine)
      refuse("an atomic load, store or exchange is of one element");
    if (how.returns_previous) refuse("return_prev is for an atomic operation on one element");
    const Region to = tile(destination, "the target of an atomic operation");
    for_each_point(
        i32s(to.shape), is_collective("an atomic operation on a tile", {&destination}),
        [&](const std::vector<Expr>& i) { update(buffer, to.at(i), value, how.op, how.reach); });
    return {};
  }
  Update op{.buffer = buffer,
            .indices = destination.origin,
            .value = cast(buffer->dtype, value),
            .op = how.op,
            .kind = how.kind,
            .reach = how.reach};
  if (how.kind == UpdateKind::Swap) {
    require_usable(how.expected);
    op.expected = cast(buffer->dtype, how.expected);
  }
  if (how.returns_previous || how.kind == UpdateKind::Swap) {
    op.previous = allocate("previous", buffer->dtype, Scope::Local, {});
    atomic_results_.insert(op.previous);
    store(op.previous, {i32(0)}, i32(0));
  }
  emit({loc_, op});
  return op.previous ? load(op.previous, {i32(0)}) : Expr();
}

void Builder::require_atomic(const Buffer& buffer, const Atomic& how) const {
  require_kernel("an atomic operation");
  if (buffer->scope > Scope::Shared) {
    refuse("an atomic operation needs a tensor or a shared tile, but '", buffer->name, "' is ",
           buffer->scope);
  }
  if (aliases_.storage_of(buffer)->dtype != buffer->dtype) {
    refuse("an atomic operation cannot go through '", buffer->name, "', a view as another dtype");
  }
  if (bytes(buffer->dtype) < 2) {
    refuse("an atomic operation needs elements of 16 bits or more, but '", buffer->name, "' holds ",
           buffer->dtype);
  }
  require_integers(buffer, how.op);
}

void Builder::fence(Reach reach, bool sequential) {
  require_kernel("a fence");
  emit({loc_, Instruction{Opcode::FenceMemory, {}, {.count = sequential ? 1 : 0, .reach = reach}}});
}

void Builder::prefetch(const View& part) {
  constexpr int kLineBytes = 64;
  const Buffer& tensor = part.buffer;
  require_kernel("T.prefetch");
  require_usable(part);
  if (!tensor.in(Scope::Global))
    refuse("T.prefetch needs a tensor, but '", tensor->name, "' is ", tensor->scope);
  if (aliases_.contains(tensor)) return;  // Its elements have no addresses of their own.

  const auto fetch = [&](const std::vector<Expr>& at) {
    emit({loc_,
          If{in_bounds(tensor, at), {loc_, Instruction{Opcode::Prefetch, {address(tensor, at)}}}}});
  };
  if (part.is_element()) return fetch(part.origin);
  const Region box = tile(part, "what is prefetched");
  const bool is_run = box.axes.back() == tensor.rank() - 1 && !is_int(part.extents.back(), 1);
  const int64_t step = is_run ? kLineBytes / bytes(tensor->dtype) : 1;
  std::vector<Expr> lines = i32s(box.shape);
  lines.back() = ceil_div(lines.back(), step);
  for_each_point(lines, !inside(FrameKind::Parallel), [&](std::vector<Expr> point) {
    point.back() = point.back() * step;
    fetch(box.at(point));
  });
}

}  // namespace tw
