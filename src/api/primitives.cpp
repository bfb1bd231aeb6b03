#include "primitives/calls/primitives.h"

#include "api/caller.h"
#include "api/sequences.h"

namespace tilewright::primitives {
namespace {

namespace core = tw::primitives;

class Call final : public CallFromCpp<core::Caller> {
 public:
  Call(const Execution& on, std::initializer_list<Output> outputs) : CallFromCpp(on) {
    const auto* allocator = std::get_if<Allocator>(&on.scratch);
    has_scratch = std::holds_alternative<Array>(on.scratch) || (allocator != nullptr && *allocator);
    auto result = results.begin();
    for (const Output& output : outputs) {
      for (const Array& part : output.parts) result->push_back(internal(part));
      if (!device && !result->empty()) device = result->front().device;
      ++result;
    }
  }

  tw::Tensor allocate(size_t result, tw::DType, const core::Shape&, bool) override {
    throw ArgumentError(tw::cat("result ", result, " has no array"));
  }

  std::optional<tw::Tensor> scratch(int64_t bytes, bool /*is_simulated*/) override {
    if (const Array* array = scratch_array()) return internal(*array);
    const std::optional<void*> memory = allocated(bytes);
    if (!memory) return std::nullopt;
    tw::Tensor tensor = internal(Array(*memory, DType::UInt8, {bytes}));
    tensor.device = device.value();
    return tensor;
  }
};

template <class Primitive, class... Arguments>
void run(const Execution& on, std::initializer_list<Output> outputs, Primitive primitive,
         const Arguments&... arguments) {
  guarded([&] {
    Call call(on, outputs);
    primitive(call, arguments...);
  });
}

core::SortRequest request_for(const SortOptions& options, const core::Sequence* values,
                              bool gives_indices) {
  return {values,
          sequence_of(options.offsets),
          callback_of(options.less),
          options.descending,
          options.bits,
          gives_indices};
}

core::Test test_for(const Predicate& predicate) {
  if (const auto* flags = std::get_if<Input>(&predicate)) return {nullptr, &sequence_of(*flags)};
  return {callback_of(std::get<UnaryFunction>(predicate), "'predicate'")};
}

int64_t bins_in(const Array& counts) { return counts.shape().empty() ? 1 : counts.shape().back(); }

}  // namespace

size_t scratch_bytes(const Execution& on, const std::function<void(const Execution&)>& call) {
  struct Measured {
    size_t bytes;
  };
  const Allocator measure = [](size_t bytes) -> std::shared_ptr<void> { throw Measured{bytes}; };
  try {
    call({on.target, on.stream, measure});
  } catch (const Measured& measured) {
    return measured.bytes;
  }
  return 0;
}

void transform(const Execution& on, const Input& x, const Output& out,
               const UnaryFunction& function) {
  run(on, {out}, core::transform, sequence_of(mapped(x, function)), core::Types());
}

void reduce(const Execution& on, const Input& x, const Output& out, const Operator& op) {
  run(on, {out}, core::reduce, sequence_of(x), operation_of(op));
}

void segmented_reduce(const Execution& on, const Input& x, const Input& offsets, const Output& out,
                      const Operator& op) {
  run(on, {out}, core::segmented_reduce, sequence_of(x), sequence_of(offsets), operation_of(op));
}

void argmin(const Execution& on, const Input& x, const Array& out) {
  run(on, {out}, core::find_extreme, sequence_of(x), false);
}

void argmax(const Execution& on, const Input& x, const Array& out) {
  run(on, {out}, core::find_extreme, sequence_of(x), true);
}

void inclusive_scan(const Execution& on, const Input& x, const Output& out, const Operator& op,
                    const ScanOptions& options) {
  run(on, {out}, core::scan, sequence_of(x), operation_of(op),
      core::ScanRequest{false, sequence_of(options.keys), sequence_of(options.offsets)});
}

void exclusive_scan(const Execution& on, const Input& x, const Output& out, const Operator& op,
                    const ScanOptions& options) {
  run(on, {out}, core::scan, sequence_of(x), operation_of(op),
      core::ScanRequest{true, sequence_of(options.keys), sequence_of(options.offsets)});
}

void sort(const Execution& on, const Input& x, const Output& out, const SortOptions& options) {
  run(on, {out}, core::sort, sequence_of(x), request_for(options, nullptr, false));
}

void sort_pairs(const Execution& on, const Input& keys, const Input& values, const Output& out_keys,
                const Output& out_values, const SortOptions& options) {
  run(on, {out_keys, out_values}, core::sort, sequence_of(keys),
      request_for(options, &sequence_of(values), false));
}

void argsort(const Execution& on, const Input& x, const Array& out, const SortOptions& options) {
  run(on, {out}, core::sort, sequence_of(x), request_for(options, nullptr, true));
}

void top_k(const Execution& on, const Input& x, int64_t k, const Array& values,
           const Array& indices, bool largest) {
  run(on, {values, indices}, core::top_k, sequence_of(x), k, largest);
}

void partition(const Execution& on, const Input& x, const Output& out, const Array& count,
               const Predicate& predicate) {
  run(on, {out, count}, core::partition, sequence_of(x), test_for(predicate));
}

void select(const Execution& on, const Input& x, const Output& out, const Array& count,
            const Predicate& predicate) {
  run(on, {out, count},
      [&](Call& call) { core::select(call, sequence_of(x), test_for(predicate)); });
}

void unique(const Execution& on, const Input& x, const Output& out, const Array& count) {
  run(on, {out, count}, core::unique, sequence_of(x), nullptr);
}

void unique_by_key(const Execution& on, const Input& keys, const Input& values,
                   const Output& out_keys, const Output& out_values, const Array& count) {
  run(on, {out_keys, out_values, count}, core::unique, sequence_of(keys), &sequence_of(values));
}

void run_length_encode(const Execution& on, const Input& x, const Output& out, const Array& lengths,
                       const Array& count) {
  run(on, {out, lengths, count}, core::run_length_encode, sequence_of(x));
}

void reduce_by_key(const Execution& on, const Input& keys, const Input& values,
                   const Output& out_keys, const Output& totals, const Array& count,
                   const Operator& op) {
  run(on, {out_keys, totals, count}, core::reduce_by_key, sequence_of(keys), sequence_of(values),
      operation_of(op));
}

void bincount(const Execution& on, const Input& x, const Array& counts) {
  run(on, {counts}, core::bincount, sequence_of(x), bins_in(counts));
}

void histogram(const Execution& on, const Input& x, double low, double high, const Array& counts) {
  run(on, {counts},
      [&](Call& call) { core::histogram(call, sequence_of(x), bins_in(counts), low, high); });
}

void histogram(const Execution& on, const Input& x, const Input& edges, const Array& counts) {
  run(on, {counts}, [&](Call& call) { core::histogram(call, sequence_of(x), sequence_of(edges)); });
}

void lower_bound(const Execution& on, const Input& sorted, const Input& x, const Array& out,
                 const BinaryFunction& less) {
  run(on, {out}, core::search, sequence_of(sorted), sequence_of(x), callback_of(less), false);
}

void upper_bound(const Execution& on, const Input& sorted, const Input& x, const Array& out,
                 const BinaryFunction& less) {
  run(on, {out}, core::search, sequence_of(sorted), sequence_of(x), callback_of(less), true);
}

}  // namespace tilewright::primitives
