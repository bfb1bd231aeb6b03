#include "ops/journal.h"

#include <algorithm>
#include <bit>
#include <iterator>
#include <variant>

#include "ops/call.h"
#include "support/small_array.h"

namespace tilewright::ops {

Journal::Journal(std::span<const Tensor> arguments) : device_(arguments.front().device) {
  for (const Tensor& t : arguments) memories_.push_back({address_of(t), range_of(t)});
}

void Journal::note_result(const Tensor& result) {
  allocations_.push_back({true, result.dtype, shape_of(result)});
  memories_.push_back({address_of(result), range_of(result)});
}

void Journal::note_scratch(const std::byte* memory, int64_t bytes) {
  const auto address = std::bit_cast<int64_t>(memory);
  allocations_.push_back({false, tw::DType::U8, {bytes}});
  memories_.push_back({address, {address, address + bytes}});
}

void Journal::note_buffer(Relocatable& among, size_t word) {
  const int64_t address = among.words[word], bytes = among.words[word + 1];
  if (bytes == 0) return;
  const auto owner = std::ranges::find_if(memories_, [&](const Memory& memory) {
    return memory.range.first <= address && address < memory.range.end;
  });
  has_strangers_ |= owner == memories_.end();
  among.addresses.emplace_back(word, owner - memories_.begin());
}

/// Writes a program's launches down, and runs none.
class Journal::Scribe final : public tw::Backend {
 public:
  Scribe(Journal& journal, const tw::HostProgram& program) : journal_(journal), program_(program) {}

  void* allocate(int64_t /*bytes*/, tw::Stream /*stream*/) override { return give_up(); }
  void* counters(int64_t /*count*/, tw::Stream /*stream*/) override { return give_up(); }
  void release(void* /*memory*/, tw::Stream /*stream*/) noexcept override {}

  void launch(size_t index, int64_t grid, void** arguments, tw::Stream /*stream*/) override {
    if (!launches) return;
    Launch& launch = launches->emplace_back(Launch{index, grid});
    std::vector<int64_t>& words = launch.arguments.words;
    const tw::LaunchSite& site = program_.sites()[index];
    for (size_t i = 0; i < site.maps.size(); ++i) {
      const bool is_buffer = std::holds_alternative<tw::Buffer>(site.launch->parameters[i]);
      const int count = site.maps[i] ? tw::TensorMapWords::count(site.maps[i]->extents.size())
                        : is_buffer  ? 2
                                     : 1;
      launch.starts.push_back(words.size());
      std::copy_n(static_cast<const int64_t*>(arguments[i]), count, std::back_inserter(words));
      if (count > 1) journal_.note_buffer(launch.arguments, launch.starts.back());
    }
  }

  std::optional<std::vector<Launch>> launches{std::in_place};

 private:
  void* give_up() { return launches.reset(), nullptr; }

  Journal& journal_;
  const tw::HostProgram& program_;
};

void Journal::note_run(const tw::CompiledKernel& kernel,
                       const tw::CompiledKernel::Executable& executable,
                       const tw::CompiledKernel::Placement& placement, tw::Frame frame) {
  Run run{&kernel, &executable, placement, {{frame.begin(), frame.end()}, {}}};
  for (const tw::Signature::Slot& slot : kernel.signature().slots()) {
    has_strangers_ |= slot.is_pointer;
    if (slot.is_tensor) note_buffer(run.frame, slot.word);
  }
  if (placement.snapshots.empty()) {
    Scribe scribe(*this, executable.program);
    executable.program.run(frame, scribe, nullptr);
    run.launches = std::move(scribe.launches);
  }
  runs_.push_back(std::move(run));
}

void Journal::Relocatable::shift_into(std::span<int64_t> moved,
                                      std::span<const int64_t> shifts) const {
  std::ranges::copy(words, moved.begin());
  for (const auto& [word, memory] : addresses) moved[word] += shifts[memory];
}

void Journal::Run::replay(std::span<const int64_t> shifts, tw::Stream stream) const {
  if (!launches) {
    tw::SmallArray<int64_t, 128> words(frame.words.size());
    frame.shift_into(words.span(), shifts);
    kernel->run(*executable, placement, words.span(), stream);
    return;
  }
  executable->backend->raise_report(true);
  for (const auto& [site, grid, arguments, starts] : *launches) {
    tw::SmallArray<int64_t, 128> words(arguments.words.size());
    arguments.shift_into(words.span(), shifts);
    tw::SmallArray<void*, 64> pointers(starts.size() + 1);  // The last is the back end's own.
    for (size_t i = 0; i < starts.size(); ++i) pointers[i] = &words[starts[i]];
    executable->backend->launch(site, grid, pointers.data(), stream);
  }
}

bool Journal::replay(Caller& caller, std::span<const Tensor> arguments) const {
  tw::SmallArray<int64_t, 32> shifts(memories_.size());
  size_t count = 0;
  const auto move_to = [&](const std::byte* memory) {
    shifts[count] = std::bit_cast<int64_t>(memory) - memories_[count].address;
    return shifts[count++] % kLineBytes == 0;
  };
  for (const Tensor& argument : arguments) move_to(argument.data);
  for (const auto& [is_result, dtype, shape] : allocations_) {
    if (!move_to(is_result ? caller.allocate(dtype, shape).data : caller.borrow(shape[0], device_)))
      return false;
  }
  for (const Run& run : runs_) run.replay(shifts.span(), caller.stream(device_));
  return true;
}

}  // namespace tilewright::ops
