#pragma once

#include <isl/aff.h>
#include <isl/ctx.h>
#include <isl/set.h>

#include <memory>
#include <mutex>

#include "loops/sets/set.h"

namespace tw::loops {

/// A turn at the process's one isl context, with a fresh budget. A Set is a domain of parameters,
/// whose identifiers stand for variables.
class Isl {
 public:
  Isl();

  static isl_ctx* context();

  /// isl reports a failure by null, and passes it on. This throws instead.
  template <class T>
  static T* checked(T* result) {
    if (result == nullptr) fail();
    return result;
  }
  static bool checked(isl_bool answer);

  template <class T, class Free>
  static auto own(T* taken, Free* free) {
    return std::unique_ptr<T, Free*>(checked(taken), free);
  }

  static Set adopt(isl_set* taken) { return Set(taken); }
  static isl_set* copy(const Set& set) { return isl_set_copy(set.set_); }

  /// The set with these variables as its dimensions, and the rest still as parameters.
  static isl_set* over(const Set& set, const Vars& dimensions);

  static isl_set* where(const Expr& condition);
  static Vars variables(isl_set* set);
  static isl_id* id_of(const Var& var);

  /// The numerator of `aff`, whose dimensions are those.
  static Expr expression(isl_aff* aff, const Vars& dimensions = {});
  static int64_t integer(isl_val* taken);

 private:
  [[noreturn]] static void fail();

  std::lock_guard<std::recursive_mutex> turn_;
};

}  // namespace tw::loops
