#include "lower/cpu/threads.h"

#include <utility>

#include "analysis/uniformity.h"
#include "ir/traverse.h"
#include "lower/code.h"

namespace tw {
namespace {

/// Programs that shuffle are written for warps of this size.
constexpr int kLanes = 32;

class ThreadLoops final : public Mutator {
 public:
  ThreadLoops(const Stmt& body, Context& context)
      : context_(context), thread_(context.kernel.thread), uniformity_(body, {thread_}) {}

  using Mutator::mutate;
  Stmt mutate(const Stmt& s) override {
    Code code(s.loc(), context_.facts);
    if (const auto* op = s.as<Allocate>(); op && uniformity_.varies(op->buffer)) {
      arrays_[op->buffer] = code.allocate(for_each_thread(op->buffer));
    } else if (const auto* instruction = s.as<Instruction>()) {
      if (instruction->opcode == Opcode::Shuffle) shuffle(code, *instruction);
    } else if (!uniformity_.is_per_thread(s)) {
      return s.as<Parallel>() ? s : mutate_children(s);
    } else if (const auto* let = s.as<Let>();
               let && !reads_memory(let->value) && is_small(let->value)) {
      values_[let->var] = substitute(let->value, values_);
    } else if (let) {
      const Buffer kept = code.local(let->var.name(), let->var.dtype(), context_.kernel.threads);
      in_each_thread(code, {s.loc(), Store{kept, {thread_}, let->value}});
      values_[let->var] = load(kept, {thread_});
    } else {
      in_each_thread(code, s);
    }
    return code.finish();
  }

 private:
  Buffer for_each_thread(const Buffer& local) const {
    std::vector<int64_t> shape = local.static_shape();
    shape.insert(shape.begin(), context_.kernel.threads);
    return sibling(local, Scope::Local, shape);
  }

  /// Whether a value is better computed again wherever it is used.
  bool is_small(const Expr& value) const {
    int nodes = 0;
    for_each_expr(substitute(value, values_), [&](const Expr&) { ++nodes; });
    return nodes <= 16;
  }

  void in_each_thread(Code& code, Stmt s) const {
    // An atomic operation leaves the old value in a variable, so that goes by way of a new one.
    s = rewrite<Update>(s, [&](Update op, const Stmt& self) {
      if (!op.previous || !arrays_.contains(op.previous)) return self;
      Code inner(self.loc(), context_.facts);
      const Buffer kept = std::exchange(op.previous, inner.local("previous", op.buffer->dtype));
      inner.store(op.previous, {i32(0)}, i32(0));
      inner.add(op);
      inner.store(kept, {i32(0)}, value_of(op.previous));
      return inner.finish();
    });
    for (const auto& [local, array] : arrays_) s = add_leading_index(s, local, array, thread_);
    code.loop("thread", i32(context_.kernel.threads), LoopKind::Serial, [&](const Var& thread) {
      code.add(substitute(substitute(s, values_), {{thread_, thread}}));
    });
  }

  void shuffle(Code& code, const Instruction& op) const {
    const Address& result = *op.operands[0].as<Address>();
    const Address& value = *op.operands[1].as<Address>();
    const Buffer offered = code.local("offered", value.buffer->dtype, context_.kernel.threads);
    const Expr source = thread_ / kLanes * kLanes + op.operands[2] % kLanes;
    in_each_thread(code,
                   {context_.loc, Store{offered, {thread_}, load(value.buffer, value.indices)}});
    in_each_thread(code,
                   {context_.loc, Store{result.buffer, result.indices, load(offered, {source})}});
  }

  Context& context_;
  Var thread_;
  Uniformity uniformity_;
  BufferMap arrays_;
  Substitution values_;
};

}  // namespace

Stmt loop_over_threads(const Stmt& body, Context& context) {
  return ThreadLoops(body, context).mutate(body);
}

}  // namespace tw
