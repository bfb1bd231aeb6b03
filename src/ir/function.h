#pragma once

#include <string>
#include <vector>

#include "ir/stmt.h"

namespace tw {

/// What a user calls: parameters and a host-level body.
///
/// The shapes and strides of the tensors are the checks on a call's arguments. A variable in them
/// that is not itself a parameter is a dynamic size: it is bound by each call, is never negative,
/// and is in scope throughout.
struct Function {
  std::string name;
  std::vector<Parameter> parameters;
  Stmt body;
  SourceLoc loc{};
  std::vector<Var> pointers{};  ///< The int64 parameters for which a tensor gives its address.

  /// The body is right only if no tensor that it writes overlaps another, so such calls are
  /// refused.
  bool forbids_overlap = false;
  bool exact_float32 = false;  ///< Its GEMMs are never rounded to TF32, whatever the options say.
};

/// The dynamic sizes of `function`, in order of first appearance.
std::vector<Var> dynamic_sizes(const Function& function);

/// What one variant of a function may assume about its arguments, beyond their declared types.
/// The default assumes nothing.
struct Assumptions {
  struct Size {
    Var var;
    int64_t multiple_of = 1;
    bool is_one = false;
  };

  std::vector<Buffer> aligned;  ///< Tensors that are not empty and start on a 16-byte boundary.
  std::vector<Size> sizes;
  Expr subscripts_fit{};  ///< If set, the condition of that name in lower/overflow.h, which holds.
  bool distinct = false;  ///< No tensor that is written overlaps another.
  bool is_mapped = true;  ///< What ir/world.h's variable of that name is.
};

/// The whole function as text. Equal programs print alike, whatever was built before them.
std::string to_string(const Function& function);

}  // namespace tw
