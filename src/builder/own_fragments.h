#pragma once

#include <map>

#include "ir/stmt.h"

namespace tw {

/// Gives meaning to fragments that a program treats as its threads' own registers. WarpRoles that
/// are apart get one each where they name the same one. One that every thread fills with values of
/// its own becomes a local array, unless it is among the `reducers`, which gather those values.
Stmt settle_own_fragments(const Kernel& kernel, const std::map<Buffer, BinaryOp>& reducers);

/// If `value` is `element` combined with something by `op`, that something.
Expr contribution_to(const Expr& element, const Expr& value, BinaryOp op);

}  // namespace tw
