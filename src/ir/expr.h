#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ir/type.h"

/// Expressions: immutable, shared trees without side effects. Build them with ir/operators.h.
///
/// Arithmetic in int32 and int64 is assumed not to overflow, which lower/overflow.h sees to; every
/// other integer type wraps.
/// Floats follow IEEE 754, except that a product and a sum may be contracted.
namespace tw {

enum class ExprKind : uint8_t {
  IntImm,
  FloatImm,
  Variable,
  Cast,
  Bitcast,
  Unary,
  Binary,
  Rounded,
  Select,
  Broadcast,
  Load,
  Address,
};

class Expr {
 public:
  Expr() = default;

  template <class Op>
  Expr(Type type, Op op, int height = 1)
      : node_(std::make_shared<const Holder<Op>>(
            Holder<Op>{{Op::kKind, type, height}, std::move(op)})) {}

  explicit operator bool() const { return node_ != nullptr; }
  ExprKind kind() const { return node_->kind; }
  Type type() const { return node_->type; }
  DType dtype() const { return node_->type.element; }

  /// The nodes on the longest way down the tree.
  int height() const { return node_->height; }

  /// The node, if it is an `Op`.
  template <class Op>
  const Op* as() const {
    return node_ && kind() == Op::kKind ? &static_cast<const Holder<Op>&>(*node_).op : nullptr;
  }

  /// Identity. For structure, see `equal`.
  bool same_as(const Expr& other) const { return node_ == other.node_; }
  const void* id() const { return node_.get(); }

 private:
  struct Node {
    ExprKind kind;
    Type type;
    int height;
  };
  template <class Op>
  struct Holder : Node {
    Op op;
  };

  std::shared_ptr<const Node> node_;
};

/// An integer or a truth value. A uint64 keeps its bits here.
struct IntImm {
  static constexpr ExprKind kKind = ExprKind::IntImm;
  int64_t value;
};

/// A float, already rounded to its type.
struct FloatImm {
  static constexpr ExprKind kKind = ExprKind::FloatImm;
  double value;
  /// If the program gave it no type: the number as it was written.
  std::optional<double> literal{};
};

struct Variable {
  static constexpr ExprKind kKind = ExprKind::Variable;
  std::string name;  ///< For people only: any text, and not unique.
  uint64_t serial;   ///< Orders variables by creation, so that output never depends on addresses.
};

/// An immutable named value. Two variables are the same only if they are the same object.
class Var : public Expr {
 public:
  Var() = default;
  explicit Var(std::string name, Type type = DType::I32);

  /// `e` itself, which must be a variable.
  static Var from(const Expr& e);

  const std::string& name() const { return as<Variable>()->name; }
  bool operator==(const Var& other) const { return same_as(other); }
  bool operator<(const Var& other) const {
    return as<Variable>()->serial < other.as<Variable>()->serial;
  }
};

/// Converts lane by lane. Floats narrow to nearest even. They become integers by truncation, and
/// stop at the limits of the type, or for a narrower one of int32; NaN becomes 0.
struct Cast {
  static constexpr ExprKind kKind = ExprKind::Cast;
  Expr value;
};

/// The same bits as another type of the same width.
struct Bitcast {
  static constexpr ExprKind kKind = ExprKind::Bitcast;
  Expr value;
};

enum class UnaryOp : uint8_t {
  Not,  ///< Logical on a bool, bitwise on an integer.
  Neg,
  Abs,
  Popcount,  ///< The number of set bits of an unsigned integer of 32 or 64 bits.
  // The rest take floats.
  Floor,
  Ceil,
  Trunc,
  Round,  ///< Ties to even.
  Sqrt,
  Rsqrt,
  Exp,
  Exp2,
  Exp10,
  Log,
  Log2,
  Log10,
  Log1p,
  Sin,
  Cos,
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Tanh,
  Asinh,
  Acosh,
  Atanh,
  Erf,
};

struct Unary {
  static constexpr ExprKind kKind = ExprKind::Unary;
  UnaryOp op;
  Expr value;
};

enum class BinaryOp : uint8_t {
  Add,
  Sub,
  Mul,
  Div,  ///< Floors on integers.
  Mod,  ///< Integers only; the result has the divisor's sign.
  TruncDiv,
  TruncMod,
  Min,  ///< Min and Max ignore a single NaN.
  Max,
  Pow,
  Atan2,
  Hypot,
  Fmod,
  Ldexp,  ///< `b` holds a whole number that int32 could.
  CopySign,
  And,  ///< Bitwise on integers. On bools, And and Or evaluate `b` only if it matters.
  Or,
  Xor,
  Shl,
  Shr,  ///< Arithmetic on signed types.
  // The rest give a bool.
  Eq,
  Ne,
  Lt,
  Le,
};

constexpr bool is_division(BinaryOp op) { return op >= BinaryOp::Div && op <= BinaryOp::TruncMod; }
constexpr bool takes_floats(BinaryOp op) { return op >= BinaryOp::Pow && op <= BinaryOp::CopySign; }
constexpr bool is_comparison(BinaryOp op) { return op >= BinaryOp::Eq; }

/// Both operands have the same type.
struct Binary {
  static constexpr ExprKind kKind = ExprKind::Binary;
  BinaryOp op;
  Expr a, b;
};

enum class RoundedOp : uint8_t { Add, Mul, Div, Fma, Sqrt, Rsqrt, Exp, Log, Log2, Sin, Cos };

enum class Rounding : uint8_t {
  Nearest,
  TowardZero,  ///< This and the next two are for the operations up to Sqrt.
  Up,
  Down,
  Roughly,  ///< As fast as the target can, for Div and from Exp on, in float32.
};

/// An operation on floats of one type, which is rounded once, as it says, and fused with no other.
/// Only Fma to Nearest takes the 16-bit floats.
struct Rounded {
  static constexpr ExprKind kKind = ExprKind::Rounded;
  RoundedOp op;
  Rounding rounding;
  std::vector<Expr> operands;
};

/// Evaluates only the chosen arm, so it can guard a load.
struct Select {
  static constexpr ExprKind kKind = ExprKind::Select;
  Expr condition, if_true, if_false;
};

/// A scalar in every lane of a vector.
struct Broadcast {
  static constexpr ExprKind kKind = ExprKind::Broadcast;
  Expr value;
};

std::optional<int64_t> as_int(const Expr& e);
inline bool is_int(const Expr& e, int64_t value) { return as_int(e) == value; }

std::string to_string(UnaryOp op);
std::string to_string(BinaryOp op);
std::string to_string(RoundedOp op);
std::string to_string(Rounding rounding);
std::string to_string(const Expr& e);

}  // namespace tw
