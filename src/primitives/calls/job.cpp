/// A job's parameters and results, and its launch.

#include "primitives/calls/job.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "runtime/cuda_spare.h"
#include "support/integer.h"
#include "support/small_array.h"

namespace tw::primitives {
namespace {

bool overlap(const Tensor& a, const Tensor& b) {
  return std::max(a.data, b.data) < std::min(a.data + a.span_bytes(), b.data + b.span_bytes());
}

/// A number as an argument of that type, if it is one.
std::optional<int64_t> encode(DType type, const Number& number) {
  const double real = std::visit([](auto x) { return static_cast<double>(x); }, number);
  if (is_float(type)) return static_cast<int64_t>(encode_float(type, real));
  if (std::holds_alternative<double>(number) &&
      !(real == std::trunc(real) && std::abs(real) < 0x1p63))
    return std::nullopt;
  const int64_t whole = std::visit([](auto x) { return static_cast<int64_t>(x); }, number);
  const bool fits =
      type == DType::U64 ? real >= 0 : wrap(type, whole) == whole && (whole < 0) == (real < 0);
  return fits ? std::optional(whole) : std::nullopt;
}

}  // namespace

std::string to_string(const Shape& shape) {
  return cat('(', join(shape), shape.size() == 1 ? ",)" : ")");
}

std::string digits_of(const Number& number) {
  std::array<char, 32> buffer{};
  const auto write = [&](auto x) { return std::to_chars(buffer.begin(), buffer.end(), x).ptr; };
  return {buffer.data(), std::visit(write, number)};
}

Expr Job::Scalar::operator()() const {
  const Expr value = std::get<Var>(job->parameters_[parameter]);
  return factor == 1 ? value : value * factor;
}

Columns Job::Output::operator()() const {
  Columns columns;
  for (size_t part = 0; part < parts; ++part)
    columns.buffers.push_back(std::get<Buffer>(job->parameters_[first + part]));
  return columns;
}

Job::Job(std::string_view name, Caller& caller)
    : name_(name), caller_(caller), library_(Library::of(caller)) {
  key_.reserve(256);
  slots_.reserve(8);
  arguments_.reserve(8);
  fixed(name);
}

size_t Job::add(const std::string& name, const Tensor& array, Use use) {
  if (array.dtype == DType::E2M1x2)
    refuse<ArgumentTypeError>("'", name, "' holds 4-bit floats; convert them first");
  if (array.dtype == DType::E8M0)
    refuse<ArgumentTypeError>("'", name, "' holds exponents; view them as uint8, or convert them");
  if (!array.is_dense()) refuse("'", name, "' must be dense and row-major");
  slots_.push_back({name, fixed(array.dtype), fixed(use)});
  arguments_.push_back({true, 0, array});
  Tensor& flat = arguments_.back().tensor;
  flat.rank = 1;
  flat.shape[0] = array.span_bytes() / tw::bytes(array.dtype);
  flat.strides[0] = 1;
  return slots_.size() - 1;
}

Job::Scalar Job::scalar(std::string_view name, DType type, const Number& value) {
  const auto bits = encode(type, value);
  if (!bits) refuse("'", name, "' is ", digits_of(value), ", which does not fit ", type);
  slots_.push_back({text(name), fixed(type), fixed(Use::Scalar)});
  arguments_.push_back({true, *bits, {}});
  return {this, slots_.size() - 1};
}

Job::Scalar Job::stride(int64_t value) {
  constexpr int64_t kVector = 8;
  const int64_t factor = fixed(value % kVector == 0 ? kVector : 1);
  return {this, size(value / factor).parameter, factor};
}

Lambda Job::trace(std::string_view role, const Callback& function,
                  const std::vector<Types>& parameters) {
  Lambda lambda(cat(name_, ": ", role), function, parameters);
  fixed(lambda.text());
  return lambda;
}

Lambda Job::trace_test(std::string_view role, const Callback& function,
                       const std::vector<Types>& parameters) {
  return trace(
      role,
      [&](const std::vector<Tuple>& arguments) {
        const Tuple answer = function(arguments);
        if (answer.size() != 1)
          refuse<ArgumentTypeError>(role, " must return one truth value, not ", answer.size(),
                                    " values");
        return Tuple{answer[0].dtype() == DType::Bool ? answer[0] : ne(answer[0], 0)};
      },
      parameters);
}

Types Job::result_types(size_t result, const Types& asked, const Types& natural) const {
  Types types = asked.size() == 1 ? Types(natural.size(), asked[0]) : asked;
  if (types.empty()) {
    for (const Tensor& array : caller_.results[result]) types.push_back(array.dtype);
  }
  if (types.empty()) return natural;
  if (types.size() != natural.size())
    refuse("'", asked.empty() ? "out" : "dtype", "' has ", types.size(),
           " parts, but the items have ", natural.size());
  return types;
}

Job::Output Job::output(size_t result, std::string_view name, const Types& types,
                        const Shape& shape, bool any_length) {
  const std::vector<Tensor>& given = caller_.results[result];
  if (!given.empty() && given.size() != types.size())
    refuse("'", name, "' has ", given.size(), " arrays, but the items have ", types.size(),
           " parts");
  const Shape wanted =
      any_length && !given.empty() && given[0].rank == 1 ? Shape{given[0].shape[0]} : shape;
  const size_t first = slots_.size();
  for (size_t part = 0; part < types.size(); ++part) {
    const std::string own = types.size() == 1 ? text(name) : cat(name, '[', part, ']');
    const Tensor array = given.empty() ? caller_.allocate(result, types[part], shape,
                                                          library_.machine.kind == Machine::Cuda)
                                       : given[part];
    const std::span has(array.shape.data(), array.rank);
    if (array.dtype != types[part])
      refuse<ArgumentTypeError>("'", own, "' must have dtype ", types[part], ", not ", array.dtype);
    if (!std::ranges::equal(has, wanted) &&
        !(wanted.empty() && array.span_bytes() == tw::bytes(array.dtype)))
      refuse("'", own, "' must have shape ", to_string(wanted), ", not ",
             to_string(Shape(has.begin(), has.end())));
    add(own, array, Use::Written);
  }
  return {this, first, types.size(), product(wanted)};
}

void Job::check_overlaps() const {
  for (size_t i = 0; i < slots_.size(); ++i) {
    for (size_t j = 0; j < slots_.size() && slots_[i].use == Use::Written; ++j) {
      const Tensor& written = arguments_[i].tensor;
      const Tensor& other = arguments_[j].tensor;
      if (i == j || slots_[j].use == Use::Scalar || !overlap(written, other)) continue;
      const bool is_same = written.data == other.data &&
                           written.span_bytes() == other.span_bytes() &&
                           written.shape[0] == other.shape[0];
      if (slots_[j].use != Use::Overwritable || !is_same)
        refuse("'", slots_[i].name, "' overlaps '", slots_[j].name, "'");
    }
  }
}

std::unique_ptr<CompiledKernel> Job::make(const std::function<void(Program&)>& write) {
  Builder builder(text(name_), {cat("<", name_, ">"), 1});
  for (const Slot& slot : slots_) {
    if (slot.use == Use::Scalar) {
      parameters_.emplace_back(builder.scalar(slot.name, slot.dtype));
    } else {
      parameters_.emplace_back(builder.tensor({.name = slot.name,
                                               .dtype = slot.dtype,
                                               .scope = Scope::Global,
                                               .shape = {Var("length", DType::I64)},
                                               .ordered_by_hand = true,
                                               .unguarded = slot.use != Use::Gathered}));
    }
  }
  Program program(builder, library_.tuning, library_.machine.kind != Machine::Cpu);
  write(program);
  // A function that two kernels evaluate must give the same in both.
  Options options = caller_.options();
  options.contraction = false;
  return std::make_unique<CompiledKernel>(builder.finish(parameters_), std::vector<int>(),
                                          library_.machine, options);
}

std::byte* Job::checked(const Tensor& scratch, int64_t bytes, Device device) const {
  if (scratch.device != device)
    refuse("'scratch' is on ", scratch.device, ", but the other arrays are on ", device);
  if (scratch.read_only || !scratch.is_dense()) refuse("'scratch' must be dense and writable");
  if (scratch.span_bytes() < bytes)
    refuse("'scratch' has ", scratch.span_bytes(), " bytes, but this call needs ", bytes);
  for (size_t i = 0; i < slots_.size(); ++i) {
    if (slots_[i].use != Use::Scalar && overlap(scratch, arguments_[i].tensor))
      refuse("'scratch' overlaps '", slots_[i].name, "'");
  }
  return scratch.data;
}

void Job::run(const std::function<void(Program&)>& write) {
  check_overlaps();
  CompiledKernel& kernel = library_.kernel(key_, [&] { return make(write); });
  SmallArray<int64_t, 128> words(kernel.signature().layout().size());
  const Frame frame = words.span();
  kernel.signature().bind_inputs(arguments_, frame);
  const CompiledKernel::Placement placement = kernel.place(arguments_, frame);
  const CompiledKernel::Executable* executable = kernel.find(placement);
  if (!executable) executable = caller_.prepare(kernel, placement);
  if (!executable) return;

  const int64_t bytes = placement.staged ? 0 : executable->program.arena_bytes(frame);
  if (bytes > 0 && bytes <= cuda::Spare::kBytes && !placement.device.is_host() &&
      !caller_.has_scratch) {
    Stream stream = caller_.stream(placement.device);
    if (const cuda::Spare spare(placement.device, stream); spare.memory()) {
      kernel.run(*executable, placement, frame, stream, spare.memory());
      return;
    }
  }
  const std::optional<Tensor> scratch =
      caller_.scratch(bytes, library_.machine.kind == Machine::Simulator);
  std::byte* arena = scratch && bytes > 0 ? checked(*scratch, bytes, placement.device) : nullptr;
  if (placement.device.is_host() || placement.staged)
    return caller_.await([&] { return kernel.run(*executable, placement, frame, nullptr, arena); });

  Stream stream = caller_.stream(placement.device);
  const auto release = [&](void* memory) { executable->backend->release(memory, stream); };
  std::unique_ptr<void, decltype(release)> pooled(nullptr, release);
  if (arena == nullptr && bytes > 0) {
    pooled.reset(executable->backend->allocate(bytes, stream));
    arena = static_cast<std::byte*>(pooled.get());
  }
  kernel.run(*executable, placement, frame, stream, arena);
}

}  // namespace tw::primitives
