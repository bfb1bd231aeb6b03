#include "api/sequences.h"

namespace tilewright::primitives {
namespace {

using tw::primitives::Sequence;
using tw::primitives::Tuple;

std::vector<tw::primitives::Number> numbers_in(const Value& value, std::string_view role) {
  std::vector<tw::primitives::Number> numbers;
  for (const tw::Expr& part : Bridge::impl(value).parts) {
    const std::optional<int64_t> whole = tw::as_int(part);
    if (const auto* real = part.as<tw::FloatImm>()) {
      numbers.emplace_back(real->literal.value_or(real->value));
    } else if (!whole) {
      throw ArgumentError(tw::cat(role, " must be a constant, but is ", part));
    } else if (part.dtype() == tw::DType::U64) {
      numbers.emplace_back(static_cast<uint64_t>(*whole));
    } else {
      numbers.emplace_back(*whole);
    }
  }
  return numbers;
}

Input generated(Sequence::Kind kind, const Value& numbers, std::string_view role,
                std::optional<int64_t> length) {
  return Bridge::make<Input>(Sequence{.kind = kind,
                                      .numbers = numbers_in(numbers, role),
                                      .dtype = internal(numbers[0].dtype()),
                                      .length = length});
}

}  // namespace

Input Input::of(const Array& array) {
  return Bridge::make<Input>(Sequence{Sequence::Array, internal(array)});
}

Input counting(const Value& start, const Value& step, std::optional<int64_t> length) {
  if (start.size() != 1 || step.size() != 1)
    throw ArgumentError("counting: 'start' and 'step' must be numbers, not tuples");
  return generated(Sequence::Counting, {start, step}, "counting: 'start' or 'step'", length);
}

Input constant(const Value& value, std::optional<int64_t> length) {
  std::vector<Input> parts;
  for (int i = 0; i < value.size(); ++i)
    parts.push_back(generated(Sequence::Constant, value[i], "constant: 'value'", length));
  return parts.size() == 1 ? parts[0] : zip(parts);
}

Input zip(const std::vector<Input>& parts) {
  Sequence all{Sequence::Zip};
  for (const Input& part : parts) all.parts.push_back(sequence_of(part));
  return Bridge::make<Input>(std::move(all));
}

Input mapped(const Input& x, const UnaryFunction& function) {
  return Bridge::make<Input>(Sequence{.kind = Sequence::Mapped,
                                      .parts = {sequence_of(x)},
                                      .function = callback_of(function, "'function'")});
}

Input permuted(const Input& values, const Input& indices) {
  return Bridge::make<Input>(
      Sequence{.kind = Sequence::Permuted, .parts = {sequence_of(values), sequence_of(indices)}});
}

tw::primitives::Callback callback_of(const BinaryFunction& function) {
  if (!function) return nullptr;
  return [function](const std::vector<Tuple>& items) {
    return parts_of(calling_user([&] { return function(tuple_of(items[0]), tuple_of(items[1])); }));
  };
}

tw::primitives::Callback callback_of(const UnaryFunction& function, std::string_view role) {
  if (!function) throw ArgumentError(tw::cat(role, " is null"));
  return [function](const std::vector<Tuple>& items) {
    return parts_of(calling_user([&] { return function(tuple_of(items[0])); }));
  };
}

tw::primitives::Operation operation_of(const Operator& op) {
  constexpr std::array kNames{"sum", "prod", "min", "max", "and", "or", "xor"};
  tw::primitives::Operation operation;
  if (const auto* named = std::get_if<Op>(&op.how)) {
    operation.name = kNames.at(static_cast<size_t>(*named));
  } else if (!(operation.function = callback_of(std::get<BinaryFunction>(op.how)))) {
    throw ArgumentError("'op' is null");
  }
  if (op.initial) operation.initial = numbers_in(*op.initial, "'initial'");
  return operation;
}

}  // namespace tilewright::primitives
