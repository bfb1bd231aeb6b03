#include "loops/generate/exchanges.h"

#include "builder/remote.h"
#include "ir/traverse.h"
#include "loops/sets/bounds.h"

namespace tw::loops {
namespace {

constexpr int kThreads = 256;
constexpr int64_t kMostBlocks = 32, kElementsToABlock = 1 << 16;

/// The part of a tensor between two indices on an axis, cut along its last axis among blocks.
View part_of(const Buffer& tensor, int axis, const Expr& start, const Expr& stop, const Expr& block,
             const Expr& blocks) {
  View view{tensor, std::vector<Expr>(tensor.rank(), i32(0)), tensor->shape};
  view.origin[axis] = start;
  view.extents[axis] = stop - start;
  const Expr length = cast(DType::I64, view.extents.back());
  const Expr share = (length + blocks - 1) / blocks;
  view.origin.back() = cast(DType::I64, view.origin.back()) + share * block;
  view.extents.back() = min(share, length - share * block);
  return view;
}

}  // namespace

Exchanges::Exchanges(const Nest& whole, bool on_gpu)
    : whole_(whole),
      on_gpu_(on_gpu),
      slabs_(slabs_of(whole)),
      least_("least_owner", whole.index_type),
      end_("owners_end", whole.index_type),
      share_("share", whole.index_type),
      first_("first_own", whole.index_type),
      last_("own_end", whole.index_type) {}

Nest Exchanges::own_part() const {
  Nest own = whole_;
  const Var owner("owner", own.index_type);
  Set owners = Set::nothing();
  for (Statement& s : own.statements) {
    if (!s.owner) continue;
    owners = owners | (s.domain & eq(owner, s.owner)).without(s.vars());
    s.domain = s.domain & both(le(first_, s.owner), lt(s.owner, last_));
  }
  if (!is_over_ranks(whole_)) return own;

  const Bounds range = bounds_of(owner, owners, own.sizes).value();
  const Expr rank = cast(own.index_type, world().rank), size = cast(own.index_type, world().size);
  std::vector<Stmt> names{own.function.body};
  const auto name = [&](const Var& var, const Expr& value) {
    names.emplace_back(own.function.loc, Let{var, value});
  };
  name(least_, range.first);
  name(end_, least_ + max(range.count, 0));
  name(share_, (end_ - least_ + size - 1) / size);
  name(first_, least_ + rank * share_);
  name(last_, min(first_ + share_, end_));
  own.function.body = block(names);
  return own;
}

Stmt Exchanges::after(Span kernel) const {
  std::map<Buffer, Halo> halos;
  for (size_t at = kernel.first; at < kernel.last; ++at) {
    const Statement& s = whole_.statements[at];
    if (!s.owner || !slabs_.contains(s.target)) continue;
    if (!halo_of(whole_, at, kernel).is_empty()) {
      throw CompileError(
          s.loc, "other ranks need what ", s.name, " writes within the same kernel; ",
          "the loops that carry that must be serial, and outside all concurrent ones");
    }
    if (const Halo halo = halo_of(whole_, at, whole_.all()); !halo.is_empty())
      halos[s.target].add(halo);
  }
  return exchange(halos);
}

Stmt Exchanges::at_end() const {
  std::map<Buffer, Halo> halos;
  for (const auto& [tensor, slab] : slabs_) halos[tensor].is_everything = true;
  return exchange(halos);
}

/// The first barrier waits until nobody reads the old values any more.
Stmt Exchanges::exchange(const std::map<Buffer, Halo>& halos) const {
  if (halos.empty()) return {};
  Builder b("exchange", whole_.function.loc);
  Substitution values;
  const auto import = [&](const Var& var) {
    const Var own = b.scalar(var.name(), var.dtype());
    values[own] = var;
    return cast(DType::I64, own);
  };
  const Expr least = import(least_), end = import(end_), share = import(share_);
  const Expr first = import(first_), last = import(last_);
  BufferMap originals;
  Expr elements = i64(1);
  for (const auto& [tensor, halo] : halos) {
    originals[b.tensor(tensor->name, tensor->dtype, tensor->shape, tensor->strides)] = tensor;
    elements = max(elements, cast(DType::I64, tensor->shape[0]) * tensor->strides[0]);
  }

  const Expr blocks = on_gpu_ ? min(ceil_div(elements, kElementsToABlock), kMostBlocks) : i64(1);
  const Expr number =
      cast(DType::I64, b.begin_kernel({"block"}, {blocks}, on_gpu_ ? kThreads : 1)[0]);
  Remote(b).barrier();
  const Expr hop = cast(DType::I32, b.begin_for("hop", i32(1), world().size, i32(1)));
  const Expr peer = b.bind("peer", (world().rank + hop) % world().size);
  const Expr theirs = least + cast(DType::I64, peer) * share;
  for (const auto& [own, tensor] : originals) {
    const Halo& halo = halos.at(tensor);
    const Slab& slab = slabs_.at(tensor);
    const Expr from = halo.is_everything ? first : max(first, theirs - halo.most);
    const Expr to = halo.is_everything ? last : min(last, min(theirs + share, end) - halo.least);
    const Expr start = b.bind("start", from * slab.scale + slab.offset);
    const Expr stop = b.bind("stop", to * slab.scale + slab.offset);
    const View part = b.snapshot("part", part_of(own, slab.axis, start, stop, number, blocks));
    b.begin_if(both(lt(start, stop), lt(0, part.extents.back())));
    Remote(b).put(part, part, peer, true, std::nullopt);
    b.end();
  }
  b.end();
  Remote(b).barrier();
  b.end();
  return replace_buffers(substitute(b.finish({}).body, values), originals);
}

}  // namespace tw::loops
