// The integer expressions of the host level, and the form that all of a launch plan takes.
//
// A plan is tables. Every field of a row is an int64_t, and rows refer to each other by index, so
// an export writes a table out as plain numbers.
//
// A frame holds the values of one call, each in a 64-bit word. A scalar takes one, with its bits in
// the low bytes. A buffer takes two: its address, and its span in bytes.
#pragma once

#include "call.h"

typedef int64_t tw_word;     // In a frame.
typedef int64_t tw_formula;  // In a pool's `terms`.
typedef int64_t tw_text;     // In a pool's `texts`.
typedef int64_t tw_flag;

// Consecutive rows of a table.
typedef struct {
  int64_t first, count;
} tw_range;

// Consecutive items of a pool's `lists`.
typedef tw_range tw_list;

// They mean what those of ir/expr.h do.
typedef enum {
  TW_CONSTANT,
  TW_READ,
  TW_SELECT,
  TW_CAST,
  TW_BITCAST,
  TW_NOT,
  TW_NEG,
  TW_ABS,
  TW_POPCOUNT,
  // The rest have two operands.
  TW_ADD,
  TW_SUB,
  TW_MUL,
  TW_DIV,
  TW_MOD,
  TW_TRUNC_DIV,
  TW_TRUNC_MOD,
  TW_MIN,
  TW_MAX,
  TW_AND,
  TW_OR,
  TW_XOR,
  TW_SHL,
  TW_SHR,
  TW_EQ,
  TW_NE,
  TW_LT,
  TW_LE,
} tw_operator;

typedef struct {
  int64_t op;
  int64_t a, b, c;  // Formulas; but `a` is a constant's value, or the word that is read.
  int64_t bits;     // Of the result; 1 for a bool.
  tw_flag is_signed;
  tw_text text;  // If it can fail.
} tw_term;

// What the other tables of a plan refer to.
typedef struct {
  const tw_term* terms;
  const int64_t* lists;
  const char* const* texts;
} tw_pool;

TW_API int64_t tw_compute(tw_call* call, const tw_pool* pool, const tw_term* term,
                          const int64_t* frame);

// The call fails if an operation is undefined, or if an int32 overflows. Other types wrap.
static inline int64_t tw_evaluate(tw_call* call, const tw_pool* pool, tw_formula formula,
                                  const int64_t* frame) {
  const tw_term* term = &pool->terms[formula];
  if (term->op == TW_CONSTANT) return term->a;
  return term->op == TW_READ ? frame[term->a] : tw_compute(call, pool, term, frame);
}

static inline void tw_evaluate_all(tw_call* call, const tw_pool* pool, tw_list formulas,
                                   const int64_t* frame, int64_t* values) {
  for (int64_t i = 0; i < formulas.count; ++i)
    values[i] = tw_evaluate(call, pool, pool->lists[formulas.first + i], frame);
}
