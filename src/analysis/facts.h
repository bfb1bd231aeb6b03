#pragma once

#include <cstdint>
#include <map>
#include <set>

#include "ir/function.h"

namespace tw {

/// The integers from `min` to `max`. The limits of int64 stand for no limit.
struct Interval {
  int64_t min, max;

  bool within(int64_t low, int64_t high) const { return low <= min && max <= high; }
  static Interval of(DType type);
  auto operator<=>(const Interval&) const = default;
};

/// What is known about the variables and tensors of a function. Every answer is conservative.
///
/// A variable has one definition and one value, so what follows from its definition holds wherever
/// it can be named. Only what follows from a condition needs a scope.
class Facts {
 public:
  Facts() = default;
  Facts(const Function& function, const Assumptions& assumptions);

  /// Facts that can be added to without changing these, which must outlive them. It copies nothing.
  Facts branch() const;

  void define(const Var& var, const Expr& value);
  void define_index(const Var& var, const Expr& extent);

  /// Learns from every definition in a tree.
  void learn(const Stmt& root);

  /// Learns what divides all that is stored to each local buffer of a whole function.
  void learn_variables(const Stmt& root);

  /// Takes a condition to be true for as long as it lives.
  class Given {
   public:
    Given(Facts& facts, const Expr& condition);
    ~Given();
    Given(const Given&) = delete;
    Given& operator=(const Given&) = delete;

   private:
    void assume(const Expr& condition);
    void narrow(const Expr& e, Interval bounds);

    Facts& facts_;
    std::vector<std::pair<Var, Interval>> saved_;
  };

  /// Bounds on an integer or bool expression.
  Interval range(const Expr& e) const;

  /// The extent of an index whose length only the run decides; nothing for any other expression.
  Expr run_time_extent(const Expr& index) const;

  /// A number that divides an integer expression; 0 if the expression is 0.
  int64_t multiple_of(const Expr& e) const;
  bool divides(int64_t divisor, const Expr& e) const { return multiple_of(e) % divisor == 0; }
  bool is_one(const Expr& e) const { return range(e).within(1, 1); }

  /// Whether a global tensor is not empty, and starts on a 16-byte boundary.
  bool is_aligned(const Buffer& tensor) const {
    return aligned_.contains(tensor) || (outer_ != nullptr && outer_->is_aligned(tensor));
  }

  bool tensors_are_distinct() const { return distinct_; }
  bool may_alias(const Buffer& a, const Buffer& b) const;
  bool may_alias(const std::set<Buffer>& any, const Buffer& b) const;

 private:
  struct Known {
    Interval range;
    int64_t multiple_of = 1;
    Expr extent{};
  };

  const Known* find(const Var& var) const;
  Buffer storage_of(const Buffer& tensor) const;
  Known& known(const Var& var);
  Interval range(const Binary& op) const;

  const Facts* outer_ = nullptr;
  std::map<Var, Known> variables_;
  std::map<Buffer, int64_t> multiples_;
  std::set<Buffer> aligned_;
  std::map<Buffer, Buffer> storage_;  ///< Of the tensors that are views.
  bool distinct_ = false;
};

}  // namespace tw
