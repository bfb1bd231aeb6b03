#include "formula.h"

#include <inttypes.h>

static int64_t wrapped(const tw_term* term, uint64_t value) {
  if (term->bits == 1) return value != 0;
  const int unused = 64 - (int)term->bits;
  return term->is_signed ? (int64_t)(value << unused) >> unused
                         : (int64_t)(value << unused >> unused);
}

static int64_t fitted(tw_call* call, const tw_pool* pool, const tw_term* term, uint64_t exact) {
  const int64_t value = wrapped(term, exact);
  if (value != (int64_t)exact && term->bits == 32 && term->is_signed) {
    tw_fail(call, TW_BAD_VALUE,
            "with these arguments, %s is %" PRId64
            ", which does not fit int32; declare its sizes as int64",
            pool->texts[term->text], (int64_t)exact);
  }
  return value;
}

static bool is_defined(const tw_term* term, int64_t b) {
  if (term->op == TW_SHL || term->op == TW_SHR) return b >= 0 && b < term->bits;
  return b != 0 || term->op < TW_DIV || term->op > TW_TRUNC_MOD;
}

static uint64_t quotient(const tw_term* term, int64_t a, int64_t b) {
  if (!term->is_signed) return (uint64_t)a / (uint64_t)b;
  if (b == -1) return -(uint64_t)a;
  const bool floors = term->op == TW_DIV || term->op == TW_MOD;
  return a / b - (floors && a % b != 0 && (a < 0) != (b < 0));
}

static int64_t binary(tw_call* call, const tw_pool* pool, const tw_term* term, int64_t a,
                      int64_t b) {
  if (!is_defined(term, b)) {
    tw_fail(call, TW_BAD_VALUE, "with these arguments, %s is undefined: its right side is %" PRId64,
            pool->texts[term->text], b);
    return 0;
  }
  const uint64_t x = a, y = b;
  const bool is_less = pool->terms[term->a].is_signed ? a < b : x < y;
  switch (term->op) {
    case TW_ADD: return fitted(call, pool, term, x + y);
    case TW_SUB: return fitted(call, pool, term, x - y);
    case TW_MUL: return fitted(call, pool, term, x * y);
    case TW_DIV:
    case TW_TRUNC_DIV: return wrapped(term, quotient(term, a, b));
    case TW_MOD:
    case TW_TRUNC_MOD: return wrapped(term, x - quotient(term, a, b) * y);
    case TW_MIN: return is_less ? a : b;
    case TW_MAX: return is_less ? b : a;
    case TW_AND: return a & b;
    case TW_OR: return a | b;
    case TW_XOR: return a ^ b;
    case TW_SHL: return wrapped(term, x << b);
    case TW_SHR: return term->is_signed ? a >> b : (int64_t)(x >> b);
    case TW_EQ: return a == b;
    case TW_NE: return a != b;
    case TW_LT: return is_less;
    default: return is_less || a == b;
  }
}

int64_t tw_compute(tw_call* call, const tw_pool* pool, const tw_term* term, const int64_t* frame) {
  const int64_t a = tw_evaluate(call, pool, term->a, frame);
  switch (term->op) {
    case TW_SELECT: return tw_evaluate(call, pool, a != 0 ? term->b : term->c, frame);
    case TW_CAST: return fitted(call, pool, term, a);
    case TW_BITCAST: return wrapped(term, a);
    case TW_NOT: return term->bits == 1 ? !a : wrapped(term, ~a);
    case TW_NEG: return fitted(call, pool, term, -(uint64_t)a);
    case TW_ABS: return term->is_signed && a < 0 ? fitted(call, pool, term, -(uint64_t)a) : a;
    case TW_POPCOUNT: return __builtin_popcountll(a);
    default:
      if (term->bits == 1 && term->op == (a != 0 ? TW_OR : TW_AND)) return a;
      return binary(call, pool, term, a, tw_evaluate(call, pool, term->b, frame));
  }
}
