#pragma once

#include "cost/gemm_costs.h"
#include "driver/caller.h"
#include "ops/call_cache.h"
#include "ops/checks.h"
#include "tilewright/kernel.h"

namespace tilewright::ops {

class Journal;

class Caller : public tw::Caller {
 public:
  /// Makes a result that was not given.
  virtual Tensor allocate(tw::DType dtype, const Shape& shape) = 0;

  /// Memory on a GPU, from a multiple of 256 bytes, for the work that the call queues.
  virtual std::byte* borrow(int64_t bytes, tw::Device device) = 0;

  static constexpr size_t kMostResults = 12;
  std::array<std::optional<Tensor>, kMostResults> results;  ///< Those that were given.
  Journal* journal = nullptr;                               ///< If set, it gets what the call does.
  bool only_prepares = false;  ///< No kernel runs, and so no memory is touched.
};

/// What the cost models know of the machine on which a call runs.
struct Processor {
  std::optional<tw::GpuTarget> gpu;
  tw::CpuTarget cpu;
  int units;  ///< SMs, or threads.
  /// The order of a row's sums must not depend on the other rows, nor on their number.
  bool is_batch_invariant = false;
  tw::GemmCosts gemm_costs = tw::kFittedCosts;

  bool has_wgmma() const { return gpu && gpu->has_wgmma; }
};

/// That on which a caller's operations would run, for tensors on a device. It lasts for good.
const Processor& processor_for(const Caller& caller, tw::Device device);

/// One call of an operation.
class Call {
 public:
  struct Input {
    enum Sharing : uint8_t { Apart, MayBeResult };

    Input(std::string_view name, const Tensor& tensor, Sharing sharing = Apart)
        : name(name), tensor(&tensor), sharing(sharing) {}
    Input(std::string_view name, const std::optional<Tensor>& tensor, Sharing sharing = Apart)
        : name(name), tensor(tensor ? &*tensor : nullptr), sharing(sharing) {}

    /// A temporary would not outlive the call.
    Input(std::string_view name, const Tensor&& tensor, Sharing sharing = Apart) = delete;
    Input(std::string_view name, const std::optional<Tensor>&& tensor,
          Sharing sharing = Apart) = delete;

    std::string_view name;
    const Tensor* tensor;
    Sharing sharing = Apart;
  };

  /// The call runs where its first input is. The inputs must outlive it.
  Call(Caller& caller, std::vector<Input> inputs);

  const Processor& processor() const { return processor_; }

  /// The next result: the caller's if that fits and overlaps no input, or else a new one.
  Tensor result(tw::DType dtype, const Shape& shape, std::string_view name = "out");

  /// An uninitialised tensor whose rows start on multiples of so many bytes.
  Tensor temporary(tw::DType dtype, const Shape& shape, int64_t alignment = 1);

  /// `choose()`, which depends on nothing but the processor and the key.
  template <class Key, class Choose>
  auto chosen(const Key& key, Choose choose) const {
    return cached<Keep::Lately>(machine_, std::pair(processor_.is_batch_invariant, key), choose);
  }

  /// Arguments are tensors, optional ones that the program may leave unused, integers, and floats.
  template <class... Arguments>
  static auto arguments(const Arguments&... all) {
    return std::array{argument(all)...};
  }

  /// Runs the program of `form.write()`, which depends on nothing but the form. It has fast math if
  /// the form has a member `kFastMath`, or its `fast_math()` says so; and with `kOwnBarriers`, no
  /// automatic ones.
  template <class Form>
  void run_with(const Form& form, std::span<const tw::Argument> all) {
    const auto kernel =
        cached<Keep::ForGood>(machine_, std::pair(processor_.is_batch_invariant, form), [&] {
          constexpr bool kIsOrdered = requires { Form::kOwnBarriers; };
          if constexpr (requires { form.fast_math(); })
            return compile(form.write(), form.fast_math(), kIsOrdered);
          return compile(
              form.write(), requires { Form::kFastMath; }, kIsOrdered);
        });
    launch(*kernel, all);
  }

  /// An argument that has `arguments()` stands for all those.
  template <class Form, class... Arguments>
  void run(const Form& form, const Arguments&... all) {
    std::vector<tw::Argument> list;
    list.reserve(2 * sizeof...(all));
    (append(list, all), ...);
    run_with(form, list);
  }

 private:
  template <class T>
  static void append(std::vector<tw::Argument>& list, const T& given) {
    if constexpr (requires { given.arguments(); }) {
      for (const tw::Argument& part : given.arguments()) list.push_back(part);
    } else {
      list.push_back(argument(given));
    }
  }

  static tw::Argument argument(const Tensor& tensor) { return {true, 0, tensor}; }
  static tw::Argument argument(const std::optional<Tensor>& tensor) {
    return tensor ? argument(*tensor) : tw::Argument{};
  }
  static tw::Argument argument(int64_t number) { return {true, number, {}}; }
  static tw::Argument argument(std::same_as<float> auto number) {
    return {true, std::bit_cast<uint32_t>(number), {}};
  }

  const Tensor& first() const { return *inputs_.front().tensor; }
  void require_beside_first(std::string_view name, const Tensor& tensor) const;
  std::shared_ptr<tw::CompiledKernel> compile(const Function& function, bool fast_math,
                                              bool own_barriers) const;
  void launch(tw::CompiledKernel& kernel, std::span<const tw::Argument> arguments);

  Caller& caller_;
  std::vector<Input> inputs_;
  const tw::Machine& machine_;
  const Processor& processor_;
  size_t results_ = 0;
  std::vector<std::unique_ptr<void, void (*)(void*)>> host_memory_;
};

}  // namespace tilewright::ops
