#include "builder/sharing.h"

#include <algorithm>
#include <map>
#include <utility>

#include "ir/traverse.h"

namespace tw {
namespace {

/// A part whose tree has up to this many nodes is left to be repeated.
constexpr int64_t kLargestRepeated = 32;

struct Part {
  int64_t size = 0;  ///< Of its tree, up to a limit.
  int uses = 0;
  bool certain = false;
};

class Census final : public Visitor {
 public:
  std::map<const void*, Part> parts;

  using Visitor::visit;
  void visit(const Expr& e) override {
    Part& part = parts[e.id()];
    if (++part.uses == 1) {
      const int64_t outer = std::exchange(size_, 1);
      visit_children(e);
      part.size = std::min(std::exchange(size_, outer), kLargestRepeated + 1);
    }
    size_ += part.size;
  }

 private:
  int64_t size_ = 0;
};

class Certainty final : public Visitor {
 public:
  explicit Certainty(std::map<const void*, Part>& parts) : parts_(parts) {}

  using Visitor::visit;
  void visit(const Expr& e) override {
    if (std::exchange(parts_[e.id()].certain, true)) return;
    if (const auto* choice = e.as<Select>()) return visit(choice->condition);
    const auto* op = e.as<Binary>();
    if (op && op->a.dtype() == DType::Bool) return visit(op->a);
    visit_children(e);
  }

 private:
  std::map<const void*, Part>& parts_;
};

class Namer final : public Mutator {
 public:
  Namer(const std::map<const void*, Part>& parts, const std::function<Expr(const Expr&)>& name)
      : parts_(parts), name_(name) {}

  using Mutator::mutate;
  Expr mutate(const Expr& e) override {
    Expr& result = done_[e.id()];
    if (result) return result;
    const Part& part = parts_.at(e.id());
    result = mutate_children(e);
    if (part.uses > 1 && part.certain && part.size > kLargestRepeated) result = name_(result);
    return result;
  }

 private:
  const std::map<const void*, Part>& parts_;
  const std::function<Expr(const Expr&)>& name_;
  std::map<const void*, Expr> done_;
};

}  // namespace

Expr name_repeated_parts(const Expr& root, const std::function<Expr(const Expr&)>& name) {
  Census census;
  census.visit(root);
  if (census.parts.at(root.id()).size <= kLargestRepeated) return root;
  Certainty(census.parts).visit(root);
  return Namer(census.parts, name).mutate(root);
}

}  // namespace tw
