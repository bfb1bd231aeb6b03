#include "builder/own_products.h"

#include <set>

#include "ir/operators.h"
#include "ir/traverse.h"

namespace tw {
namespace {

class Tier final : public Mutator {
 public:
  explicit Tier(std::set<Buffer> lent) : lent_(std::move(lent)) {}

  Expr mutate(const Expr& e) override { return e; }

  Stmt mutate(const Stmt& s) override {
    if (const auto* op = s.as<Allocate>()) {
      if (op->buffer->is_pinned) tiles_.push_back(op->buffer);
      if (lent_.contains(op->buffer)) pins_.push_back(pin(op->buffer, s.loc()));
      return s;
    }
    if (is_instruction(s, Opcode::WgmmaFence)) return block({block(pins_), s});
    if (is_instruction(s, Opcode::WgmmaWait)) return block({s, block(pins_)});
    if (is_wgmma(s)) {
      Instruction product = *s.as<Instruction>();
      product.reads = tiles_;
      return {s.loc(), product};
    }
    if (const auto* op = s.as<If>())
      return {s.loc(), If{op->condition, scoped(op->then_body), scoped(op->else_body)}};
    return s.as<Block>() || !s ? mutate_children(s) : scoped(s, true);
  }

 private:
  static Stmt pin(const Buffer& array, const SourceLoc& loc) {
    return {loc, Instruction{Opcode::PinRegisters,
                             {address(array, std::vector<Expr>(array.rank(), i32(0)))},
                             {.count = static_cast<int>(array.storage_bytes() / 4),
                              .dtype = array->dtype == DType::F32 ? DType::F32 : DType::U32}}};
  }

  Stmt scoped(const Stmt& s, bool only_children = false) {
    const std::pair outer(tiles_.size(), pins_.size());
    Stmt result = only_children ? mutate_children(s) : mutate(s);
    tiles_.resize(outer.first);
    pins_.resize(outer.second);
    return result;
  }

  std::set<Buffer> lent_;
  std::vector<Buffer> tiles_;
  std::vector<Stmt> pins_;
};

}  // namespace

Stmt tie_own_products(const Stmt& body) {
  std::set<Buffer> lent;
  for_each_stmt(body, [&](const Stmt& s) {
    for_each_expr(is_wgmma(s) ? s : Stmt(), [&](const Expr& e) {
      if (const auto* op = e.as<Address>(); op && op->buffer.in(Scope::Local))
        lent.insert(op->buffer);
    });
  });
  return lent.empty() ? body : Tier(lent).mutate(body);
}

}  // namespace tw
