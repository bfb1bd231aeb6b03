#include "lower/flatten.h"

#include "ir/traverse.h"
#include "lower/code.h"
#include "lower/indexing.h"

namespace tw {
namespace {

std::vector<Expr> shifted(std::vector<Expr> indices, const Expr& lanes) {
  indices.back() = index_binary(BinaryOp::Add, indices.back(), lanes);
  return indices;
}

bool needs_guard(const Buffer& buffer) { return buffer.in(Scope::Global) && !buffer->unguarded; }

class Guard final : public Mutator {
 public:
  explicit Guard(Facts& facts) : facts_(facts) {}

  using Mutator::mutate;
  Expr mutate(const Expr& original) override {
    Expr e = mutate_children(original);
    const auto* op = e.as<Load>();
    if (!op || !needs_guard(op->buffer)) return e;
    return select(in_bounds(op->buffer, op->indices), e, constant(e.type(), 0));
  }

  Stmt mutate(const Stmt& original) override {
    if (const auto* op = original.as<Store>(); op && op->value.type().lanes > 1) {
      if (Stmt split = straddling(original, *op)) return split;
    }
    return guarded(original);
  }

 private:
  Stmt guarded(const Stmt& original) {
    Stmt s = mutate_children(original);
    const auto within = [&](const auto& op) -> Stmt {
      return needs_guard(op.buffer) ? Stmt(s.loc(), If{in_bounds(op.buffer, op.indices), s}) : s;
    };
    if (const auto* op = s.as<Update>()) return within(*op);
    return s.as<Store>() ? within(*s.as<Store>()) : s;
  }

  /// A vector that may lie across the end of its tensor goes lane by lane when it does.
  Stmt straddling(const Stmt& s, const Store& store) {
    const auto* source = store.value.as<Load>();
    if (!source) return {};
    const Load tensor =
        store.buffer.in(Scope::Global) ? Load{store.buffer, store.indices} : *source;
    const int lanes = store.value.type().lanes;
    if (!needs_guard(tensor.buffer) || facts_.divides(lanes, tensor.buffer->shape.back()))
      return {};

    Code code(s.loc(), facts_);
    const Expr last = mutate(shifted(tensor.indices, i32(lanes - 1)).back());
    code.when(
        index_binary(BinaryOp::Lt, last, tensor.buffer->shape.back()),
        [&] { code.add(guarded(s)); },
        [&] {
          code.unrolled("lane", lanes, [&](const Var& lane) {
            code.add(
                guarded({s.loc(), Store{store.buffer, shifted(store.indices, lane),
                                        load(source->buffer, shifted(source->indices, lane))}}));
          });
        });
    return code.finish();
  }

  Facts& facts_;
};

class Flatten final : public Mutator {
 public:
  Buffer mutate(const Buffer& buffer) override {
    if (buffer.in(Scope::Global) || buffer.rank() == 1) return buffer;
    Buffer& result = flat_[buffer];
    if (!result) result = storage_for(buffer);
    return result;
  }

  Expr mutate(const Expr& e) override {
    if (const auto* op = e.as<Load>()) return load(mutate(op->buffer), offset(*op), e.type().lanes);
    if (const auto* op = e.as<Address>()) return address(mutate(op->buffer), offset(*op));
    return mutate_children(e);
  }

  Stmt mutate(const Stmt& s) override {
    if (const auto* op = s.as<Update>()) {
      Update flat = *mutate_children(s).as<Update>();
      flat.indices = {offset_of(op->buffer, flat.indices)};
      return {s.loc(), flat};
    }
    const auto* op = s.as<Store>();
    if (!op) return mutate_children(s);
    return {s.loc(), Store{mutate(op->buffer), offset(*op), mutate(op->value)}};
  }

 private:
  template <class Access>
  std::vector<Expr> offset(const Access& access) {
    std::vector<Expr> indices = access.indices;
    for (Expr& index : indices) index = mutate(index);
    return {offset_of(access.buffer, indices)};
  }

  BufferMap flat_;
};

}  // namespace

Stmt guard_tensors(const Stmt& body, Facts& facts) { return Guard(facts).mutate(body); }

Stmt flatten(const Stmt& body) { return Flatten().mutate(body); }

}  // namespace tw
