#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "runtime/argument.h"

namespace tw::sim {
class World;
}

namespace tw::comm {

/// One rank's copy of a symmetric allocation.
struct Segment {
  std::byte* data;
  int64_t bytes;
  std::vector<int64_t> distances{};  ///< In bytes to each rank's copy, if those are mapped.
};

/// How processes that have no engine yet find each other.
struct Bootstrap {
  int rank, size;
  /// Each rank's text, once all have given theirs.
  std::function<std::vector<std::string>(const std::string&)> gather;
  std::function<void()> close = [] {};
};

/// What a World needs of MPI, NVSHMEM or the simulator. All ranks allocate, release and close in
/// the same order.
class Engine {
 public:
  virtual ~Engine() = default;

  Bootstrap ranks;
  Device device = Device::host();
  bool is_mapped = false;
  const void* link = nullptr;  ///< See emit/communication.h.

  /// Zeroed, and aligned to kRouteBytes. Throws std::runtime_error if there is no room.
  virtual Segment allocate(int64_t bytes) = 0;
  virtual void release(const Segment& segment) = 0;

  /// Waits for this rank's kernels.
  virtual void synchronize() {}
  virtual void close() { ranks.close(); }

  /// A lasting copy of the words, where kernels can read it.
  virtual const int64_t* upload(const std::vector<int64_t>& words) { return words.data(); }

  /// Lasting memory that the library can send from; null if any will do.
  virtual std::byte* allocate_staging(int64_t /*bytes*/) { return nullptr; }

  /// Readies a module that is linked with the library.
  virtual void adopt(void* /*module*/) {}

  /// Makes the waits of running kernels give up.
  virtual void abandon() {}

  /// Counts the kernels that are running on the host, while which the program leaves the library
  /// alone.
  virtual void attend(int /*change*/) {}
};

/// Lasts while such a kernel runs.
class Attendance {
 public:
  explicit Attendance(Engine& engine) : engine_(engine) { engine_.attend(1); }
  Attendance(const Attendance&) = delete;
  Attendance& operator=(const Attendance&) = delete;
  ~Attendance() { engine_.attend(-1); }

 private:
  Engine& engine_;
};

/// These throw std::runtime_error, with the remedy, if the library is missing or refuses.
std::unique_ptr<Engine> mpi_engine();
Bootstrap mpi_bootstrap();
std::unique_ptr<Engine> nvshmem_engine(Bootstrap ranks, Device device);

/// For the calling thread's rank.
std::unique_ptr<Engine> simulated_engine(std::shared_ptr<sim::World> world, bool is_mapped);

}  // namespace tw::comm
