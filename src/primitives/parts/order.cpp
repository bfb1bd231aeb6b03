#include "primitives/parts/order.h"

#include <cmath>

namespace tw::primitives {
namespace {

Expr is_below(const Expr& a, const Expr& b) {
  return a.dtype() == DType::Bool ? both(negation(a), b) : lt(a, b);
}

/// NaN goes last. With a third comparison, a GPU's compiler would branch.
Expr precedes(const Expr& a, const Expr& b) {
  return is_float(a.dtype()) ? both(negation(le(b, a)), negation(is_nan(a))) : is_below(a, b);
}

/// Casts saturate, and so cannot make these.
Expr from_bits(DType type, uint64_t pattern) {
  return bitcast(type, constant(unsigned_like(type), static_cast<int64_t>(pattern)));
}

/// Those of the greatest magnitude that is not NaN.
uint64_t extreme_bits(DType type) {
  return type == DType::E5M2 ? 0x7C : encode_float(type, type == DType::E4M3 ? 448 : HUGE_VAL);
}

}  // namespace

Less order_by(size_t keys, const Less& less, bool descending) {
  return [=](const Tuple& first, const Tuple& second) {
    const Tuple& a = descending ? second : first;
    const Tuple& b = descending ? first : second;
    if (less) return less(take(a, keys), take(b, keys));
    Expr result = precedes(a[keys - 1], b[keys - 1]);
    for (size_t i = keys - 1; i-- > 0;)
      result = either(precedes(a[i], b[i]), both(negation(precedes(b[i], a[i])), result));
    return result;
  };
}

int key_bits(DType type) { return type == DType::Bool ? 1 : bits(type); }

Expr sort_key(const Expr& value, bool descending) {
  const DType type = value.dtype();
  const DType word = tw::bytes(type) == 8 ? DType::U64 : DType::U32;
  Expr key = tw::cast(word, type == DType::Bool ? value : bitcast(unsigned_like(type), value));
  const Expr sign = constant(word, 1) << (key_bits(type) - 1);
  const Expr all = sign | (sign - 1);
  if (is_signed(type)) key = key ^ sign;
  if (is_float(type) && type != DType::E8M0) {
    const Expr magnitude = key & (sign - 1);
    const Expr most = constant(word, static_cast<int64_t>(extreme_bits(type)));
    key = tw::select(lt(most, magnitude), all,
                     tw::select(lt(key, sign), most + magnitude, most - magnitude));
  }
  return descending ? key ^ all : key;
}

Expr last_in_order(DType type, bool descending) {
  if (type == DType::Bool) return boolean(!descending);
  if (type == DType::E8M0) return from_bits(type, descending ? 0 : UINT8_MAX);
  if (!is_float(type)) return identity_of(descending ? BinaryOp::Max : BinaryOp::Min, type);
  const uint64_t sign = uint64_t{1} << (bits(type) - 1);
  return from_bits(type, descending ? sign | extreme_bits(type) : sign - 1);
}

Combiner extreme_pair(bool greatest) {
  return [=](const Tuple& a, const Tuple& b) {
    const auto beats = [&](const Expr& x, const Expr& y) {
      return either(greatest ? is_below(y, x) : is_below(x, y),
                    both(is_nan(x), negation(is_nan(y))));
    };
    return select(either(beats(b[0], a[0]), both(lt(b[1], a[1]), negation(beats(a[0], b[0])))), b,
                  a);
  };
}

}  // namespace tw::primitives
