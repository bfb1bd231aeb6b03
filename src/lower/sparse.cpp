#include "lower/sparse.h"

#include "ir/traverse.h"

namespace tw {
namespace {

Expr element_of(const Region& matrix, bool is_transposed, const Expr& row, const Expr& column) {
  return load(matrix.buffer, is_transposed ? matrix.at({column, row}) : matrix.at({row, column}));
}

}  // namespace

Expr metadata_bits(const Gemm& gemm, const Expr& row, const Expr& number, int count) {
  const DType stored = gemm.metadata.buffer->dtype;
  const int width = bits(stored);
  const auto integer = [&](const Expr& column) {
    const Expr own = element_of(gemm.metadata, gemm.transpose_metadata, row, column);
    return cast(DType::U32, cast(unsigned_like(stored), own));
  };
  if (count < width) {
    const Expr shift = cast(DType::U32, number % (width / count) * count);
    return binary(BinaryOp::And, binary(BinaryOp::Shr, integer(number / (width / count)), shift),
                  (1 << count) - 1);
  }
  Expr all = integer(number * (count / width));
  for (int piece = 1; piece < count / width; ++piece) {
    const Expr next = integer(number * (count / width) + piece);
    all = binary(BinaryOp::Or, all, binary(BinaryOp::Shl, next, int64_t{piece} * width));
  }
  return all;
}

Gemm with_zeros(Code& code, Gemm gemm) {
  const DType dtype = gemm.a.buffer->dtype;
  const int64_t terms = gemm.terms_in_nibble(), kept = terms / 2;
  const Buffer whole =
      code.allocate({gemm.a.buffer->name, dtype, Scope::Shared, {gemm.m(), gemm.k()}});
  code.parallel({gemm.m(), gemm.k() / terms}, [&](const std::vector<Expr>& i) {
    std::vector<std::pair<Expr, Expr>> entries;
    for (int64_t n = 0; n < kept; ++n) {
      const Expr place = metadata_bits(gemm, i[0], i[1] * 2 + n, 2) / (4 / terms);
      entries.emplace_back(
          code.let("place", cast(DType::I32, place)),
          code.let("kept", element_of(gemm.a, gemm.transpose_a, i[0], i[1] * kept + n)));
    }
    for (int64_t term = 0; term < terms; ++term) {
      Expr value = constant(dtype, 0);
      for (const auto& [place, own] : entries) value = select(eq(place, term), own, value);
      code.store(whole, {i[0], i[1] * terms + term}, value);
    }
  });
  gemm.a = Region::whole(whole);
  gemm.metadata = {};
  gemm.transpose_a = gemm.transpose_metadata = false;
  return gemm;
}

Stmt fill_in_zeros(const Stmt& body, Facts& facts) {
  return rewrite<Gemm>(body, [&](const Gemm& gemm, const Stmt& s) {
    if (!gemm.is_sparse()) return s;
    Code code(s.loc(), facts);
    code.add(with_zeros(code, gemm));
    return code.finish();
  });
}

}  // namespace tw
