#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "driver/compiled_kernel.h"
#include "ops/views.h"

namespace tilewright::ops {

class Caller;

/// What a call on a GPU allocated and launched. All its checks and choices follow from the form of
/// its arguments, so another call of that form can do the same without them, at other addresses.
///
/// Of an address, only its place in a cache line is part of the form, and its distance from the
/// tensors that it overlaps.
class Journal {
 public:
  explicit Journal(std::span<const Tensor> arguments);

  void note_result(const Tensor& result);
  void note_scratch(const std::byte* memory, int64_t bytes);
  void note_run(const tw::CompiledKernel& kernel, const tw::CompiledKernel::Executable& executable,
                const tw::CompiledKernel::Placement& placement, tw::Frame frame);

  /// The call has asked for a stream. Unless a run is noted for that, it cannot be replayed.
  void note_work() { ++works_; }

  bool is_complete() const { return !has_strangers_ && works_ == runs_.size(); }

  /// Fails, with nothing launched, if new memory is not aligned as it was.
  [[nodiscard]] bool replay(Caller& caller, std::span<const Tensor> arguments) const;

 private:
  struct Allocation {
    bool is_result;
    tw::DType dtype;
    Shape shape;
  };

  /// Words of which some are addresses, each within one of the memories.
  struct Relocatable {
    std::vector<int64_t> words;
    std::vector<std::pair<size_t, size_t>> addresses;  ///< The word, and the memory.

    void shift_into(std::span<int64_t> moved, std::span<const int64_t> shifts) const;
  };

  struct Launch {
    size_t site;
    int64_t grid;
    Relocatable arguments{};
    std::vector<size_t> starts{};
  };

  /// A kernel's host program. If that does nothing but launch, the launches stand for it.
  struct Run {
    const tw::CompiledKernel* kernel;
    const tw::CompiledKernel::Executable* executable;
    tw::CompiledKernel::Placement placement;
    Relocatable frame;
    std::optional<std::vector<Launch>> launches{};

    void replay(std::span<const int64_t> shifts, tw::Stream stream) const;
  };

  struct Memory {
    int64_t address;
    AddressRange range;
  };

  class Scribe;

  /// Those two words are a buffer's address and size.
  void note_buffer(Relocatable& among, size_t word);

  tw::Device device_;
  std::vector<Memory> memories_;  ///< The arguments, and then the allocations.
  std::vector<Allocation> allocations_;
  std::vector<Run> runs_;
  size_t works_ = 0;
  bool has_strangers_ = false;  ///< A kernel took memory that is neither.
};

}  // namespace tilewright::ops
