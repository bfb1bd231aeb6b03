#include "primitives/parts/tuple.h"

#include "support/error.h"

namespace tw::primitives {

Types types_of(const Tuple& tuple) {
  Types types;
  for (const Expr& e : tuple) types.push_back(e.dtype());
  return types;
}

Tuple cast(const Types& to, const Tuple& tuple) {
  ensure(to.size() == tuple.size(), "a cast of (", join(tuple), ") to (", join(to), ')');
  Tuple result;
  for (size_t i = 0; i < to.size(); ++i) result.push_back(tw::cast(to[i], tuple[i]));
  return result;
}

Tuple select(const Expr& condition, const Tuple& if_true, const Tuple& if_false) {
  Tuple result;
  for (size_t i = 0; i < if_true.size(); ++i)
    result.push_back(tw::select(condition, if_true[i], if_false[i]));
  return result;
}

Tuple zeros(const Types& types) {
  Tuple result;
  for (const DType type : types) result.push_back(constant(type, 0));
  return result;
}

Types widened(Types types) {
  for (DType& type : types) type = is_narrow_float(type) ? DType::F32 : type;
  return types;
}

int bytes(const Types& types) {
  int total = 0;
  for (const DType type : types) total += tw::bytes(type);
  return total;
}

}  // namespace tw::primitives
