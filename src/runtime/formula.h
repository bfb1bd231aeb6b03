#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <span>
#include <vector>

#include "ir/buffer.h"
#include "runtime/core/formula.h"

namespace tw {

/// The values of one call at host level, as core/formula.h describes.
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

/// Adds rows to a table, and says where they are.
template <class Row>
tw_range append(std::vector<Row>& table, const std::vector<Row>& rows) {
  table.insert(table.end(), rows.begin(), rows.end());
  return {std::ssize(table) - std::ssize(rows), std::ssize(rows)};
}

/// Owns the formulas, lists and texts that the tables of a plan refer to.
class Pool {
 public:
  Pool() { add_text(""); }
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;

  tw_formula add_formula(const Expr& e, const FrameLayout& layout);
  tw_list add_formulas(const std::vector<Expr>& exprs, const FrameLayout& layout);
  tw_list add_list(const std::vector<int64_t>& items);
  /// Text 0 is the empty one.
  tw_text add_text(std::string text);

  const std::vector<tw_term>& terms() const { return terms_; }
  const std::vector<int64_t>& lists() const { return lists_; }
  const std::vector<const char*>& texts() const { return texts_; }

  /// It is good until more is added.
  tw_pool view() const { return {terms_.data(), lists_.data(), texts_.data()}; }

 private:
  std::vector<tw_term> terms_;
  std::vector<int64_t> lists_;
  std::deque<std::string> strings_;
  std::vector<const char*> texts_;
};

/// An integer expression of the host level, in a pool that must outlive it.
class Formula {
 public:
  Formula(const Expr& e, const FrameLayout& layout, Pool& pool)
      : expr_(e), pool_(&pool), index_(pool.add_formula(e, layout)) {}

  /// Throws std::invalid_argument if it divides by zero, or if a size overflows int32.
  int64_t operator()(Frame frame) const;

  const Expr& expr() const { return expr_; }
  tw_formula index() const { return index_; }

 private:
  Expr expr_;
  const Pool* pool_;
  tw_formula index_;
};

}  // namespace tw
