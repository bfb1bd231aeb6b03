#include "tilewright/kernel.h"

#include "api/bridge.h"
#include "check/examine.h"
#include "driver/compiled_kernel.h"
#include "ir/operators.h"
#include "support/small_array.h"

namespace tilewright {
namespace {

using Slot = tw::Signature::Slot;

/// Overloads that make what was given for a parameter into its argument.
struct Reader {
  const tw::Signature& signature;
  const Slot& slot;

  tw::Argument operator()(const Array& array) const {
    if (!slot.is_tensor) refuse("must be a number, not an array");
    return {true, 0, internal(array)};
  }

  template <Number T>
  tw::Argument operator()(T number) const {
    if (slot.is_tensor) refuse("must be an array, not a number");
    if (tw::is_float(slot.dtype)) {
      const uint64_t bits = tw::encode_float(slot.dtype, static_cast<double>(number));
      return {true, static_cast<int64_t>(bits), {}};
    }
    if (std::floating_point<T>) refuse("must be an integer, not ", number);
    const auto bits = static_cast<int64_t>(number);
    const bool keeps_sign = bits >= 0 || std::is_signed_v<T> == tw::is_signed(slot.dtype);
    if (!keeps_sign || tw::wrap(slot.dtype, bits) != bits)
      refuse("is ", number, ", which does not fit ", slot.dtype);
    return {true, bits, {}};
  }

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    throw ArgumentError(tw::cat(signature.about(slot), parts...));
  }
};

}  // namespace

const std::string& Function::name() const { return impl_->function.name; }

std::string to_string(const Function& function) { return tw::text(internal(function)); }

const tw::Function& internal(const Function& function) { return Bridge::impl(function).function; }

Function published(tw::Function function) {
  const tw::Findings found = tw::examine(function, {}, tw::Effort::Usual);
  for (const tw::Verdict& verdict :
       {found.iterations_apart, found.blocks_apart, found.in_bounds, found.barriers_open}) {
    if (verdict.refuted()) throw tw::CompileError(verdict.loc, verdict.reason);
  }
  for (const tw::Verdict& read : found.blank_reads) warn(read.loc, read.reason);
  return Bridge::make<Function>(std::move(function));
}

tw::Options internal(const CompileOptions& options) {
  tw::Options result;
  result.fast_math = options.fast_math;
  result.exact_float32 = options.exact_float32;
  return result;
}

struct Kernel::Impl : tw::CompiledKernel {
  using CompiledKernel::CompiledKernel;
};

Kernel::Kernel(const Function& function, const std::string& target, const CompileOptions& options) {
  guarded([&] {
    const auto machine = target.empty() ? std::nullopt : std::optional(tw::Machine::parse(target));
    impl_ =
        std::make_shared<Impl>(internal(function), std::vector<int>(), machine, internal(options));
    if (impl_->machine()) impl_->with_variant([](tw::Variant& usual) { usual.build(); });
    finish_compiling(impl_->take_remarks());
  });
}

std::string Kernel::source() const {
  return guarded([&] {
    std::string text = impl_->with_variant([](tw::Variant& variant) { return variant.source(); });
    finish_compiling(impl_->take_remarks());
    return text;
  });
}

void Kernel::call(std::span<const Argument> given, Stream stream) const {
  guarded([&] {
    const tw::Signature& signature = impl_->signature();
    signature.check_count(given.size());
    tw::SmallArray<tw::Argument, 16> arguments(given.size());
    for (size_t i = 0; i < given.size(); ++i)
      arguments[i] = std::visit(Reader{signature, signature.slots()[i]}, given[i].value);
    tw::SmallArray<int64_t, 128> frame(signature.layout().size());
    signature.bind_inputs(arguments.span(), frame.span());

    const auto placement = impl_->place(arguments.span(), frame.span());
    const auto* executable = impl_->find(placement);
    if (!executable) {
      executable = impl_->prepare(placement);
      finish_compiling(impl_->take_remarks());
    }
    if (!executable) return;
    for (const auto& [loc, message] : impl_->run(*executable, placement, frame.span(), stream))
      report(loc, message);
  });
}

}  // namespace tilewright
