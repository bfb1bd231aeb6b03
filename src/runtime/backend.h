#pragma once

#include <bit>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ir/stmt.h"
#include "runtime/argument.h"
#include "sim/simulate.h"

namespace tw {

/// A launch of a lowered function, with the making of each tensor map that it is passed.
struct LaunchSite {
  const Launch* launch;
  std::vector<const MakeTensorMap*> maps;  ///< One for each parameter; null for other kinds.
};

/// A tensor map's words in a frame: those of its buffer, then its extents, then its byte strides.
class TensorMapWords {
 public:
  static constexpr int count(size_t rank) { return 2 * static_cast<int>(rank) + 1; }

  TensorMapWords(const void* first, const MakeTensorMap& op)
      : rank_(op.extents.size()), words_(static_cast<const int64_t*>(first), count(rank_)) {}

  std::span<const int64_t> all() const { return words_; }
  std::span<const int64_t> extents() const { return words_.subspan(2, rank_); }
  std::span<const int64_t> byte_strides() const { return words_.subspan(2 + rank_); }

 private:
  size_t rank_;
  std::span<const int64_t> words_;
};

/// The memory that the two words of a buffer, or the first two of a tensor map, stand for.
inline sim::Memory memory_at(const void* first) {
  const auto* words = static_cast<const int64_t*>(first);
  return {std::bit_cast<std::byte*>(words[0]), words[1]};
}

/// Orders work on a device: a CUstream, or nothing.
using Stream = void*;

class HostProgram;
class WatchedCall;

/// The launches of one lowered function, loaded on one device: a tw_device of core/program.h, but
/// with exceptions. Threads may share it.
class Backend {
 public:
  virtual ~Backend() = default;

  /// By default these work in the host's memory.
  virtual void* allocate(int64_t bytes, Stream stream);
  virtual void release(void* memory, Stream stream) noexcept;
  virtual void copy(void* to, const void* from, int64_t bytes, Stream stream);
  virtual void* counters(int64_t count, Stream stream);

  virtual void launch(size_t site, int64_t grid, void** arguments, Stream stream) = 0;

  /// Throws KernelFault, once, if a launch that was not waited for has reported a failure.
  virtual void raise_report(bool /*is_from_earlier_call*/) {}

  /// If the back end looks for undefined values, each call must run on one of these instead.
  virtual std::unique_ptr<WatchedCall> watch_call() const;
};

/// A back end for one call.
class WatchedCall : public Backend {
 public:
  /// Says that a tensor starts out unwritten.
  virtual void add_output(const sim::Memory& memory) = 0;

  /// Throws KernelFault instead if the settings make warnings errors.
  virtual std::vector<sim::Warning> warnings() const = 0;
};

/// The program must outlive the back end.
std::unique_ptr<Backend> load_on_cpu(const HostProgram& program, const std::string& shared_object);
std::unique_ptr<Backend> load_on_gpu(const HostProgram& program, const std::string& cubin,
                                     Device device);

/// `config` is read at each launch, so like the sites it must outlive the back end.
std::unique_ptr<Backend> load_in_simulator(std::span<const LaunchSite> sites, GpuTarget target,
                                           const sim::Config& config);

}  // namespace tw
