#include "conformance/cases.h"

#include <algorithm>

#include "lower/arithmetic.h"
#include "support/integer.h"

namespace tw::sim {

Buffer Experiment::output(DType dtype, const Numbers& values) {
  Buffer buffer =
      tensor(cat("out", expected.size()), dtype, {std::ssize(values)}, Numbers(values.size(), 77));
  expect(buffer, values);
  return buffer;
}

void Experiment::expect(const Buffer& tensor, const Numbers& values) {
  Tensor& data = expected[tensor] = tensors.at(tensor);
  for (int64_t i = 0; i < data.size(); ++i) data.set_number(i, values.at(i));
}

Experiment Experiment::lowered() const {
  Experiment result = *this;
  result.body = {lower_arithmetic(tw::block(body), Facts())};
  return result;
}

Stmt Experiment::copy(const Buffer& from, const Buffer& to) const {
  const int64_t size = std::min(from.storage_size(), to.storage_size());
  return loop(ceil_div(size, launch.threads), [&](const Expr& round) -> Stmts {
    const Expr i = round * launch.threads + thread;
    return {when(lt(i, size), {put(to, i, get(from, i))})};
  });
}

}  // namespace tw::sim
