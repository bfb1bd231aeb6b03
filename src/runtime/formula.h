#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "ir/buffer.h"

namespace tw {

/// The values of one call at host level, each in a 64-bit word. A scalar takes one, with its bits
/// in the low bytes. A buffer takes two: its address, and its span in bytes.
using Frame = std::span<int64_t>;

/// Says which words of a frame hold what.
class FrameLayout {
 public:
  /// Makes room for a variable or buffer, and returns its first word.
  int add(const Var& var, int words = 1) { return add(var.id(), words); }
  int add(const Buffer& buffer) { return add(buffer.id(), 2); }

  int operator[](const Var& var) const { return find(var.id(), var.name()); }
  int operator[](const Buffer& buffer) const { return find(buffer.id(), buffer->name); }
  int size() const { return size_; }

 private:
  int add(const void* id, int words);
  int find(const void* id, const std::string& name) const;

  std::map<const void*, int> words_;
  int size_ = 0;
};

/// An integer expression of the host level, made quick to evaluate.
class Formula {
 public:
  Formula(const Expr& e, const FrameLayout& layout);

  /// Throws std::invalid_argument if it divides by zero, or if a size overflows int32.
  int64_t operator()(Frame frame) const {
    if (!operands_.empty()) return compute(frame);
    return expr_.kind() == ExprKind::IntImm ? value_ : frame[value_];
  }

  const Expr& expr() const { return expr_; }

 private:
  int64_t compute(Frame frame) const;
  int64_t fitted(int64_t exact) const;

  Expr expr_;
  int64_t value_ = 0;  ///< A constant, or the word of a variable or of a buffer's start.
  std::vector<Formula> operands_;
};

std::vector<Formula> formulas(const std::vector<Expr>& exprs, const FrameLayout& layout);

}  // namespace tw
