/// Rotary position embedding.

#include <limits>
#include <numeric>

#include "ops/lanes.h"
#include "ops/rows/operands.h"
#include "ops/rows/operations.h"

namespace tilewright::ops {
namespace {

struct Rotary {
  DType dtype, table_dtype;
  std::optional<DType> index;
  int heads, size, pairs;
  int run;  ///< The pairs that a thread turns at once.
  bool is_interleaved, is_inverse;
  bool is_in_place = false;

  auto operator<=>(const Rotary&) const = default;

  /// Turns `run` pairs of a head from `first` on. They are read before any is written, so that the
  /// result may be the input.
  void turn(Builder& b, const Buffer& X, const Buffer& Y, const Values& head, const Value& first,
            const Buffer& cos, const Buffer& sin) const {
    const Buffer x = b.local("x", DType::Float32, {2 * run}), y = b.local("y", dtype, {2 * run});
    const auto for_each_element =
        [&](const std::function<void(const Values&, const Value&)>& move) {
          for (const int half : {0, 1}) {
            const Value start = is_interleaved ? 2 * first + half * run : first + half * pairs;
            vectorized(b, run,
                       [&](const Value& e) { move(joined(head, {start + e}), half * run + e); });
          }
        };
    for_each_element([&](const Values& at, const Value& i) { x(i) = X.at(at); });
    vectorized(b, run, [&](const Value& e) {
      const Value real = is_interleaved ? 2 * e : e, imaginary = real + (is_interleaved ? 1 : run);
      y(real) = x(real) * cos(e) - x(imaginary) * sin(e);
      y(imaginary) = x(imaginary) * cos(e) + x(real) * sin(e);
    });
    for_each_element([&](const Values& at, const Value& i) { Y.at(at) = y(i); });
  }

  Function write() const {
    constexpr int kThreads = 128;
    Builder b("rotary_embedding");
    const Value batch = b.size("batch"), length = b.size("length"), known = b.size("known");
    const Buffer X = strided(b, "X", dtype, {batch, heads, length, size});
    const Buffer Cos = b.tensor("Cos", table_dtype, {known, pairs});
    const Buffer Sin = b.tensor("Sin", table_dtype, {known, pairs});
    // In a column, no size is in a stride, where it would pick a variant.
    const Buffer Positions =
        b.tensor("Positions", index.value_or(DType::Int32), {batch * length, 1});
    const Buffer Other = strided(b, "Y", dtype, {batch, heads, length, size});
    const Buffer& Y = is_in_place ? X : Other;

    // A thread takes the same pairs of a few heads, which share their angles.
    const int runs = pairs / run;
    const int together = heads % 2 == 0 ? 2 : 1, tokens = std::max(kThreads / runs, 1);
    b.kernel(
        {heads / together, ceildiv(length, tokens), batch}, kThreads,
        [&](const Value& group, const Value& tile, const Value& sequence) {
          b.parallel({tokens * runs}, [&](const Value& i) {
            const Value token = tile * tokens + i / runs, first = i % runs * run;
            const Value position = index ? Value(Positions(sequence * length + token, 0)) : token;
            const Value is_known = !index || token >= length || (0 <= position && position < known);
            if (index)
              b.expect(is_known, "'positions' has one that 'cos' and 'sin' have no row for");
            const Buffer cos = b.local("cos", DType::Float32, {run}),
                         sin = b.local("sin", DType::Float32, {run});
            vectorized(b, run, [&](const Value& e) {
              const Value along = Cos(position, first + e), across = Sin(position, first + e);
              cos(e) = select(is_known, along, std::numeric_limits<float>::quiet_NaN());
              sin(e) = is_inverse ? -across : across;
            });
            for (int head = 0; head < together; ++head)
              turn(b, X, Y, {sequence, group * together + head, token}, first, cos, sin);
          });
          if (size == 2 * pairs || is_in_place) return;
          b.parallel({together, tokens, size - 2 * pairs}, [&](const Value& head, const Value& i,
                                                               const Value& j) {
            const Values at{sequence, group * together + head, tile * tokens + i, 2 * pairs + j};
            Y.at(at) = X.at(at);
          });
        });
    return b.finish();
  }
};

}  // namespace

void rotary_embedding(Caller& caller, const Tensor& x, const Tensor& cos, const Tensor& sin,
                      const std::optional<Tensor>& positions, const Rotation& rotation) {
  require_dtype("x", x, kFloats);
  require_shape("x", x, {kAny, kAny, kAny, kAny});
  require_dtype("cos", cos, kFloats);
  require_shape("cos", cos, {kAny, kAny});
  require("sin", sin, shape_of(cos), cos.dtype);
  const int size = compiled_size("x", x, 3), pairs = compiled_size("cos", cos, 1);
  if (pairs == 0 || pairs > size / 2)
    refuse("'cos' has ", pairs, " columns, but must have from 1 to ", size / 2);
  if (positions) {
    require_dtype("positions", *positions, kIndices);
    require_shape("positions", *positions, {extent(x, 0), extent(x, 2)});
  } else if (extent(x, 2) > extent(cos, 0)) {
    refuse("'x' has ", extent(x, 2), " positions, but 'cos' has only ", extent(cos, 0));
  }
  Call call(
      caller,
      {{"x", x, Call::Input::MayBeResult}, {"cos", cos}, {"sin", sin}, {"positions", positions}});
  const Tensor y = call.result(x.dtype, shape_of(x));
  require_writable("out", y);
  if (y.empty()) return;

  const int run = call.processor().gpu ? std::gcd(pairs, 16 / bytes(x.dtype)) : pairs;
  Rotary form{
      published(x.dtype),   published(cos.dtype), {}, compiled_size("x", x, 1), size, pairs, run,
      rotation.interleaved, rotation.inverse};
  form.is_in_place = x.data == y.data;
  std::optional<Tensor> column;
  if (positions)
    form.index = published(positions->dtype), column = with_axis(flattened(call, *positions), 1);
  call.run(form, with_dense_rows(call, x), dense(call, cos), dense(call, sin), column,
           form.is_in_place ? std::nullopt : std::optional(y));
}

}  // namespace tilewright::ops
