#include "builder/nibbles.h"

#include "builder/loops.h"
#include "ir/operators.h"
#include "ir/traverse.h"

namespace tw {
namespace {

/// The low four bits of a number, with their sign.
Expr wrapped(const Expr& value) {
  const Expr bits = binary(BinaryOp::And, cast(DType::I32, value), 15);
  return cast(DType::I8, (bits ^ 8) - 8);
}

class Widener final : public Mutator {
 public:
  Buffer mutate(const Buffer& buffer) override {
    if (buffer->dtype != DType::I4) return buffer;
    BufferInfo info = *buffer;
    info.dtype = DType::I8;
    return buffers_.try_emplace(buffer, info).first->second;
  }

  Expr mutate(const Expr& e) override {
    const auto* bits = e.as<Bitcast>();
    if (bits && bits->value.dtype() == DType::I4)
      return bitcast(e.dtype(), binary(BinaryOp::And, mutate(bits->value), 15));
    if (e.dtype() != DType::I4) return mutate_children(e);
    if (const auto n = as_int(e)) return constant(DType::I8, *n);
    if (e.as<Variable>()) return names_.at(Var::from(e));
    if (bits) return wrapped(bitcast(DType::U8, mutate(bits->value)));
    if (const auto* op = e.as<Cast>()) return wrapped(mutate(op->value));
    return e.as<Unary>() || e.as<Binary>() ? wrapped(mutate_children(e)) : mutate_children(e);
  }

  Stmt mutate(const Stmt& s) override {
    if (const auto* op = s.as<Let>(); op && op->var.dtype() == DType::I4) {
      const Var wide = names_[op->var] = Var(op->var.name(), DType::I8);
      return {s.loc(), Let{wide, mutate(op->value)}};
    }
    const auto* copy = s.as<Copy>();
    const bool narrows = copy && copy->destination.buffer->dtype == DType::I4 &&
                         copy->source.buffer->dtype != DType::I4;
    return narrows ? mutate(element_by_element(s)) : mutate_children(s);
  }

 private:
  BufferMap buffers_;
  std::map<Var, Var> names_;
};

}  // namespace

Stmt widen_nibbles(const Stmt& body) { return Widener().mutate(body); }

}  // namespace tw
