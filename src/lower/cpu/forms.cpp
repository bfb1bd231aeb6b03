#include "lower/cpu/forms.h"

#include <algorithm>

#include "ir/operators.h"
#include "support/integer.h"

namespace tw {

RegisterBlock RegisterBlock::of(const CpuTarget& target, DType dtype) {
  // Two vectors of b and two of a are in flight besides the accumulators. More than 12 rows gain
  // nothing.
  return {std::min((target.vector_registers - 4) / 2, 12), 2, target.vector_bytes / bytes(dtype)};
}

/// Rows an odd number of cache lines apart use all of the cache's sets.
Form Form::in_rows(const std::vector<int64_t>& shape, DType dtype, bool transposed) {
  const int64_t line = kCacheLine / bytes(dtype);
  return {dtype,
          {.width = (ceil_div(shape[transposed ? 0 : 1], line) | 1) * line,
           .lines = shape[transposed ? 1 : 0],
           .transposed = transposed}};
}

/// An odd number of lines does the same for a row that goes across the panels.
Form Form::in_panels(const std::vector<int64_t>& shape, DType dtype, int64_t width,
                     bool transposed) {
  return {dtype,
          {.width = width,
           .lines = shape[transposed ? 1 : 0] | 1,
           .panels = ceil_div(shape[transposed ? 0 : 1], width),
           .transposed = transposed}};
}

Buffer Form::tile(const std::string& name, const std::vector<int64_t>& shape) const {
  return Buffer(BufferInfo{.name = name,
                           .dtype = dtype,
                           .scope = Scope::Shared,
                           .shape = i32s(shape),
                           .panels = layout});
}

}  // namespace tw
