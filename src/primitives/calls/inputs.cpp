/// A job's inputs: from sequences to parameters, and to the code that reads an item.

#include <algorithm>

#include "primitives/calls/job.h"
#include "primitives/parts/order.h"
#include "support/integer.h"

namespace tw::primitives {
namespace {

std::optional<Shape> shape_of(const Sequence& sequence) {
  const Tensor& array = sequence.array;
  if (array.rank > 0) return Shape(array.shape.data(), array.shape.data() + array.rank);
  if (sequence.length) return Shape{std::max<int64_t>(*sequence.length, 0)};
  if (sequence.kind == Sequence::Permuted) return shape_of(sequence.parts.at(1));
  for (const Sequence& part : sequence.parts) {
    if (auto shape = shape_of(part)) return shape;
  }
  return std::nullopt;
}

bool counts(const Sequence& sequence) {
  if (sequence.kind == Sequence::Permuted) return counts(sequence.parts.at(1));
  return sequence.kind == Sequence::Counting || std::ranges::any_of(sequence.parts, counts);
}

}  // namespace

int64_t Job::Input::size() const { return product(shape.value()); }

Items Job::Input::operator()(Program& p) const {
  return {count(), types, [&p, this](const Expr& i) { return read(p, wide(i)); }};
}

Job::Input Job::input(std::string_view name, const Sequence& sequence, Leeway leeway) {
  Input result = walk(text(name), sequence, leeway.in_place ? Use::Overwritable : Use::Read);
  if (!result.shape && leeway.companion != nullptr) result.shape = shape_of(*leeway.companion);
  if (!result.shape && leeway.may_be_single && !counts(sequence)) result.shape = Shape();
  if (!result.shape) refuse("'", name, "' has no length; give it one, or put it beside an array");
  if (result.shape->size() > 1 && !leeway.has_rows)
    refuse("'", name, "' must have one axis, but its shape is ", to_string(*result.shape));
  result.count = size(result.size());
  return result;
}

Job::Input Job::numbers(std::string_view name, const Sequence& sequence, Leeway leeway) {
  Input result = input(name, sequence, leeway);
  if (result.types.size() != 1)
    refuse<ArgumentTypeError>("'", name, "' must be numbers, not tuples of ", result.types.size());
  return result;
}

Job::Input Job::beside(const Input& leader, std::string_view name, const Sequence& sequence) {
  Input result = walk(text(name), sequence, Use::Read);
  result.shape = common_shape(leader, result);
  result.count = leader.count;
  return result;
}

std::optional<Shape> Job::common_shape(const Input& a, const Input& b) const {
  if (a.shape && b.shape && a.shape != b.shape)
    refuse("'", a.name, "' has shape ", to_string(*a.shape), ", but '", b.name, "' has ",
           to_string(*b.shape));
  return a.shape ? a.shape : b.shape;
}

Job::Input Job::generate(const std::string& name, const Sequence& sequence) {
  if (sequence.length.value_or(0) < 0)
    refuse("the length of '", name, "' is negative: ", *sequence.length);
  const DType type = sequence.dtype;
  Input result{name, {type}, shape_of(sequence), nullptr};
  if (sequence.kind == Sequence::Constant) {
    result.read = [value = scalar(name, type, sequence.numbers.at(0))](Program&, const Expr&) {
      return Tuple{value()};
    };
    return result;
  }
  if (type == DType::Bool) refuse<ArgumentTypeError>("'", name, "' cannot count in bool");
  const Scalar start = scalar("start", is_float(type) ? DType::F64 : type, sequence.numbers.at(0));
  const Scalar step =
      scalar("step", is_float(type) ? DType::F64 : DType::I64, sequence.numbers.at(1));
  result.read = [=](Program&, const Expr& i) {
    const DType exact = is_float(type) ? DType::F64 : unsigned_like(type);
    return Tuple{cast(type, cast(exact, start()) + cast(exact, i) * cast(exact, step()))};
  };
  fixed(type);
  return result;
}

Job::Input Job::walk(const std::string& name, const Sequence& sequence, Use use) {
  switch (fixed(sequence.kind)) {
    case Sequence::Array: {
      const Tensor& array = sequence.array;
      const bool repeats = fixed(array.rank == 0);
      const size_t parameter = add(name, array, repeats ? Use::Read : use);
      const auto read = [this, place = static_cast<uint32_t>(parameter), repeats](Program&,
                                                                                  const Expr& i) {
        return Tuple{load(std::get<Buffer>(parameters_[place]), {repeats ? i64(0) : i})};
      };
      return {name, {array.dtype}, shape_of(sequence), read};
    }
    case Sequence::Counting:
    case Sequence::Constant: return generate(name, sequence);

    case Sequence::Zip: {
      if (fixed(sequence.parts.size()) == 0) refuse("'", name, "' is a tuple of nothing");
      Input whole{name, {}, std::nullopt, nullptr};
      std::vector<Input> parts;
      for (const Sequence& part : sequence.parts) {
        parts.push_back(walk(cat(name, '[', parts.size(), ']'), part, use));
        for (const Input& other : parts) common_shape(other, parts.back());
        whole.shape = common_shape(whole, parts.back());
        whole.types = joined(whole.types, parts.back().types);
      }
      whole.read = [parts](Program& p, const Expr& i) {
        Tuple item;
        for (const Input& part : parts) item = joined(item, part.read(p, i));
        return item;
      };
      return whole;
    }
    case Sequence::Mapped: {
      const Input source = walk(name, sequence.parts.at(0), use);
      const Lambda f =
          trace(cat("the function of '", name, "'"), sequence.function, {source.types});
      return {name, f.result_types(), source.shape,
              [source, f](Program& p, const Expr& i) { return f(p, {source.read(p, i)}); }};
    }
    case Sequence::Permuted: {
      const Input values = walk(name + ".values", sequence.parts.at(0), Use::Gathered);
      const Input indices = walk(name + ".indices", sequence.parts.at(1), use);
      if (indices.types.size() != 1 || !is_integer(indices.types[0]))
        refuse<ArgumentTypeError>("'", indices.name, "' must be integers, not ",
                                  join(indices.types));
      if (values.shape && values.shape->size() > 1)
        refuse("'", values.name, "' must have one axis, but its shape is ",
               to_string(*values.shape));
      std::optional<Scalar> length;
      if (fixed(values.shape.has_value())) length = size(values.size());
      return {name, values.types, indices.shape, [=](Program& p, const Expr& i) {
                const Expr index = p.let("index", wide(indices.read(p, i)[0]));
                Tuple item = values.read(p, index);
                if (!length) return item;
                const Expr exists = p.let("exists", both(le(0, index), lt(index, (*length)())));
                p.require(exists,
                          cat("'", indices.name, "' has an index outside '", values.name, "'"));
                for (Expr& part : item) {  // The last float is NaN.
                  if (is_float(part.dtype()))
                    part = select(exists, part, last_in_order(part.dtype(), false));
                }
                return item;
              }};
    }
  }
  throw InternalError("a sequence of unknown kind");
}

}  // namespace tw::primitives
