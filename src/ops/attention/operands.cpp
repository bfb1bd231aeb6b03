#include "ops/attention/operands.h"

#include <algorithm>
#include "ir/traverse.h"

namespace tilewright::ops {

void require_head_size(std::string_view name, const Tensor& t) {
  const int64_t size = extent(t, -1);
  if (size < 1 || size > kLargestHead)
    refuse("a head of '", name, "' has size ", size, ", but must have 1 to ", kLargestHead);
}

void require_starts(const Tensor& q_starts) {
  require("q_starts", q_starts, {kAny}, tw::DType::I32);
  if (q_starts.empty()) refuse("'q_starts' is empty, but must end with the number of tokens");
}

Tensor as_one_sequence(const Tensor& packed) {
  Tensor t = packed;
  std::swap(t.shape[0], t.shape[1]);
  std::swap(t.strides[0], t.strides[1]);
  return with_axis(t, 0);
}

tw::DType dtype_of_result(const Caller& caller, tw::DType of_queries) {
  if (!is_float8(of_queries)) return of_queries;
  const std::optional<Tensor>& given = caller.results[0];
  if (given) require_dtype("out", *given, kFloats);
  return given ? given->dtype : tw::DType::BF16;
}

Burden burden_of(const ScoreForm& form) {
  const auto varies = [](const tw::Expr& e) {
    return uses(e, Mods::parameter(Mods::Query)) || uses(e, Mods::parameter(Mods::Key));
  };
  const Mods& mods = form.mods;
  if (form.drops || !mods.has_linear_mask() ||
      std::ranges::any_of(Mods::loads_in(mods.score()), varies))
    return Burden::Heavy;
  return mods.score() || mods.mask() ? Burden::Light : Burden::None;
}

int box_bytes(const Mods& mods) {
  int total = 0;
  for (const tw::Expr& e : mods.boxes(Mods::Key)) {
    if (uses(e, Mods::parameter(Mods::Query))) total += bytes(e.dtype());
  }
  return total;
}

}  // namespace tilewright::ops
