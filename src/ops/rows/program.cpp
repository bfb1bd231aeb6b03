#include "ops/rows/program.h"

#include <limits>

namespace tilewright::ops {
namespace {

template <class Handle, class T>
std::optional<Handle> enrolled(std::vector<T>& among, T tensor, bool is_wanted) {
  if (!is_wanted) return std::nullopt;
  among.push_back(std::move(tensor));
  return static_cast<Handle>(among.size() - 1);
}

Value width_of(Builder& b, const RowTiling& tiling) {
  if (tiling.width > 0) return tiling.width;
  return b.size("width") * (tiling.edges == RowTiling::Whole ? tiling.run : 1);
}

}  // namespace

Value tuple_from(int parts, const std::function<Value(int)>& part) {
  if (parts == 1) return part(0);
  return {tuple_from(parts - 1, part), part(parts - 1)};
}

Value combined(Reduction op, const Value& a, const Value& b) {
  return tuple_from(a.size(), [&](int i) {
    return op == Reduction::Sum   ? a[i] + b[i]
           : op == Reduction::Max ? max(a[i], b[i])
                                  : min(a[i], b[i]);
  });
}

Value identity_of(Reduction op) {
  constexpr float kHighest = std::numeric_limits<float>::max();
  return op == Reduction::Sum ? 0.0F : op == Reduction::Max ? -kHighest : kHighest;
}

Value Row::sum(int parts, const Term& term) {
  return fold({tuple_from(parts, [](int) { return 0.0; }),
               [&](const Fold::OverCells& over) { return over(Reduction::Sum, term); },
               [](const Fold::OverParts& over) { return over(Reduction::Sum, std::identity()); }});
}

RowProgram::RowProgram(Builder& b, const RowTiling& tiling)
    : b(b), tiling(tiling), count(b.size("count")), width(width_of(b, tiling)) {}

Matrix RowProgram::matrix(const std::string& name, DType dtype) {
  const bool is_packed = tiling.edges == RowTiling::Both;
  const Values strides = is_packed ? Values() : Values{b.size("stride"), 1};
  const Buffer elements = b.tensor(name, dtype, {count, width}, strides);
  const size_t original = tiling.originals.at(declared_.size());
  if (original < declared_.size()) return declared_.emplace_back(Matrix(declared_[original]));

  const auto whole = [&](const Value& length) { return length / tiling.run * tiling.run; };
  Buffer vectors = elements;
  if (is_packed)
    vectors = b.view(elements, dtype,
                     {whole(cast(DType::Int64, count) * cast(DType::Int64, width))}, {1});
  if (tiling.edges == RowTiling::Tail)
    vectors = b.view(elements, dtype, {count, whole(width)}, strides);
  return declared_.emplace_back(Matrix{elements, vectors});
}

std::optional<Input> RowProgram::input(const std::string& name, DType dtype, bool is_wanted) {
  return enrolled<Input>(inputs, matrix(name, dtype), is_wanted);
}

std::optional<Output> RowProgram::output(const std::string& name, DType dtype, bool is_wanted) {
  return enrolled<Output>(outputs, matrix(name, dtype), is_wanted);
}

Output RowProgram::in_place_of(Input input) {
  return enrolled<Output>(outputs, inputs[static_cast<size_t>(input)], true).value();
}

std::optional<ColumnSum> RowProgram::column_sum(const std::string& name, bool is_wanted) {
  if (is_wanted && !teams_) teams_.emplace(b.size("teams"));
  const Buffer sums = b.tensor(name, DType::Float32, {is_wanted ? *teams_ : count, width});
  return enrolled<ColumnSum>(column_sums, sums, is_wanted);
}

Cell RowProgram::cell_in_memory(const Value& row, const Value& column) const {
  return {column, [=, this](Input input) {
            return cast(DType::Float32, inputs[static_cast<size_t>(input)].elements(row, column));
          }};
}

void RowProgram::for_each_row(const std::function<void(Row&)>& body) const {
  (tiling.is_gpu ? write_for_gpu : write_for_cpu)(*this, body);
}

}  // namespace tilewright::ops
