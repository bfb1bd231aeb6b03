#pragma once

#include <mutex>
#include <stdexcept>

#include "runtime/comm/mpi_plugin.h"

namespace tw::comm {

/// The MPI that `mpicc`, or the variable MPICC, stands for.
class Mpi : public MpiPlugin {
 public:
  /// Starts MPI unless the program has. Throws std::runtime_error, with the remedy, if it is
  /// missing.
  static Mpi& instance();

  /// Throws std::runtime_error unless this thread may call MPI.
  void require_own_thread() const;

  /// MPI is called by one thread at a time, since its one-sided part for TCP needs that.
  std::mutex mutex;

  MpiThreads threads = kMpiMainThreadOnly;
  int rank = 0, size = 1;

 private:
  Mpi();
};

/// Takes what a function of the plug-in returns.
inline void check(const char* failure) {
  if (failure != nullptr) throw std::runtime_error(failure);
}

}  // namespace tw::comm
