#include "layout/as_algebra.h"

#include <gmock/gmock.h>

#include "analysis/evaluator.h"
#include "ir/operators.h"
#include "lower/indexing.h"

namespace tw {
namespace {

TEST(AsAlgebra, GivesTheOffsetsThatAreEmitted) {
  const std::vector<int64_t> shape{2, 32, 32};
  for (const DType dtype : {DType::F16, DType::F32}) {
    for (const PanelLayout panels : {PanelLayout{32, 32, 1, false, true},
                                     {16, 32, 2, true, true},
                                     {8, 40, 4},
                                     {36, 32, 1, true}}) {
      BufferInfo info = *Buffer("tile", dtype, Scope::Shared, shape);
      info.panels = panels;
      const Buffer tile(info);
      const algebra::SwizzledLayout layout = as_algebra(shape, panels, bytes(dtype));
      Evaluator evaluator{Stmt()};
      for (int n = 0; n < 2048; n += 7) {
        ASSERT_EQ(evaluate(layout, n),
                  evaluator(offset_of(tile, {i32(n % 2), i32(n / 2 % 32), i32(n / 64)})))
            << to_string(panels);
      }
    }
  }
}

}  // namespace
}  // namespace tw
