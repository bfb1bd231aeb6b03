#pragma once

#include "lower/env.h"

namespace tw {

/// A copy as a loop over its elements: a Parallel, or serial loops if a side is one thread's own.
Stmt as_loop(const Copy& copy, const SourceLoc& loc, Facts& facts);

/// One thread's CopyAsync, done at once and element by element.
Stmt as_loop(const Instruction& copy, const SourceLoc& loc, Facts& facts);

/// Turns fills into loops, and copies too unless `keep` wants them, so that later passes know one
/// elementwise construct instead of three.
Stmt lower_elementwise(const Stmt& body, Facts& facts, bool (*keep)(const Copy&));

/// An update as a load and a store, for an element that only one thread can reach.
Stmt as_store(const Update& update, const SourceLoc& loc);

/// A GEMM as loops of multiply-adds in c's dtype, for what no matrix unit takes.
Stmt as_loop(const Gemm& gemm, const SourceLoc& loc, Facts& facts,
             LoopKind along_k = LoopKind::Rolled);

/// The dtype in which a GEMM into a buffer of `dtype` is summed.
inline DType accumulator_dtype(DType dtype) { return is_narrow_float(dtype) ? DType::F32 : dtype; }

}  // namespace tw
