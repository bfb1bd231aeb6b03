#pragma once

#include <functional>
#include <memory>
#include <unordered_map>
#include <vector>

#include "ir/expr.h"

/// The formulas of a graph. Terms are immutable and interned, so equal ones are the same object and
/// no walk sees one twice. Unlike the IR's expressions they know their axes' extents, and every
/// operand is evaluated.
namespace tilewright::graph {

class Term;
using Terms = std::vector<Term>;

enum class Kind : uint8_t {
  Constant,  ///< `number`, or for a float the bits of a double.

  // Indices, which graph/index.h keeps in a normal form.
  Symbol,    ///< Size `number` of a call. If it has an operand, it is no less than that.
  Axis,      ///< Loop `number`, which runs up to its operand.
  Sum,       ///< Of `number` and its operands.
  Product,   ///< Likewise.
  Quotient,  ///< Floors. The divisor is a size.
  Clamp,     ///< (integer, extent): data as an index, which is kept below the extent.

  Position,    ///< An index as an int64.
  IsNegative,  ///< Of an index.
  Read,        ///< The element of node `number` at some indices. Outside the node it is any value.
  Load,        ///< The element of buffer `number` at an offset. Likewise; but see guards.h.
  Unary,       ///< `number` is the operator.
  Binary,      ///< Likewise. Min and Max give NaN if an operand is.
  Ratio,       ///< Of two float32, as fast as may be. It is 0 for a divisor beyond 2^126.
  Select,
  Cast,
  Fold,  ///< Its operand, combined by Add, Min or Max along all reduced axes.
};

/// Axes are numbered from 0 if a result has them, and from here if they are reduced.
inline constexpr int kFirstReduced = 32;
using AxisSet = uint64_t;
inline constexpr AxisSet kKeptAxes = (AxisSet{1} << kFirstReduced) - 1;

class Term {
 public:
  struct Data {
    Kind kind;
    tw::DType dtype;
    int64_t number;
    Terms operands;
    uint64_t hash = 0;  ///< Of its structure, so that orders are the same in every process.
    AxisSet axes = 0;   ///< Those on which its value depends.
    int folds = 0;      ///< The most that lie within one another.
  };

  Term() = default;
  Term(int64_t number) : Term(Kind::Constant, tw::DType::I64, number) {}  // NOLINT
  /// Just that, with no simplification.
  Term(Kind kind, tw::DType dtype, int64_t number, Terms operands = {});

  explicit operator bool() const { return data_ != nullptr; }
  const Data* operator->() const { return data_.get(); }
  const Term& operator[](size_t operand) const { return data_->operands[operand]; }
  bool is(Kind kind) const { return data_->kind == kind; }
  bool is_index() const { return data_->kind >= Kind::Symbol && data_->kind <= Kind::Clamp; }

  bool operator==(const Term&) const = default;
  std::strong_ordering operator<=>(const Term& other) const;

  struct Hash {
    size_t operator()(const Term& term) const { return term->hash; }
  };

 private:
  std::shared_ptr<const Data> data_;
};

template <class T>
using TermMap = std::unordered_map<Term, T, Term::Hash>;

/// Narrow floats are computed as float32, and rounded only where they are stored.
inline tw::DType computed(tw::DType dtype) {
  return is_narrow_float(dtype) ? tw::DType::F32 : dtype;
}

/// These simplify. Operands have one type.
Term number(tw::DType dtype, int64_t value);
Term real(tw::DType dtype, double value);
Term position(const Term& index);
Term unary(tw::UnaryOp op, const Term& x);
Term binary(tw::BinaryOp op, const Term& a, const Term& b);
Term ratio(const Term& a, const Term& b);
Term select(const Term& condition, const Term& if_true, const Term& if_false);
Term cast(tw::DType to, const Term& x);
Term fold(tw::BinaryOp op, const Term& x);
Term identity(tw::BinaryOp op, tw::DType dtype);

/// Rebuilds terms from their leaves up, and passes each through a rule. What they share stays so.
class Rewriter {
 public:
  explicit Rewriter(std::function<Term(const Term&)> rule = std::identity())
      : rule_(std::move(rule)) {}

  /// Puts one term for another, without a look into either.
  void replace(const Term& old, const Term& fresh) { done_[old] = fresh; }

  Term operator()(const Term& term);

 private:
  std::function<Term(const Term&)> rule_;
  TermMap<Term> done_;
};

/// Each term within these, once, after its operands. It looks only into those that `enters` allows.
Terms terms_in(const Terms& roots, const std::function<bool(const Term&)>& enters = {});
Terms terms_in(const Terms& roots, Kind kind);

}  // namespace tilewright::graph
