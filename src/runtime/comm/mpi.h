#pragma once

#include <cstdint>
#include <mutex>

/// The part of Open MPI's interface that Tilewright uses, found with dlopen. Its handles are
/// pointers, and its constants the addresses of globals.

namespace tw::comm {

class Mpi {
 public:
  using Handle = void*;

  /// Starts MPI unless the program has. Throws std::runtime_error, with the remedy, if it is
  /// missing.
  static Mpi& get();

  /// A function, which throws std::runtime_error if it fails.
  template <class... Parameters>
  class Entry {
   public:
    explicit Entry(const char* name)
        : name_(name), function_(reinterpret_cast<int (*)(Parameters...)>(find(name))) {}

    void operator()(Parameters... arguments) const {
      if (const int status = function_(arguments...)) fail(name_, status);
    }

   private:
    const char* name_;
    int (*function_)(Parameters...);
  };

  static Handle find(const char* name);

  /// Ends MPI, if `get` started it.
  void finish();
  bool is_finished() const;

  /// MPI is called by one thread at a time, since its one-sided part for TCP needs that.
  std::mutex mutex;

  enum Level : int { kSingle, kFunneled, kSerialized, kMultiple };
  int level = kSingle;  ///< What MPI has granted to threads.

  /// Throws std::runtime_error unless this thread may call MPI.
  void require_own_thread() const;

  Handle ranks = nullptr;  ///< Tilewright's own copy of the world's communicator.
  int rank = 0, size = 1;

  Handle byte = find("ompi_mpi_byte"), no_info = find("ompi_mpi_info_null");
  Handle uint32 = find("ompi_mpi_uint32_t"), uint64 = find("ompi_mpi_uint64_t");
  Handle sum = find("ompi_mpi_op_sum"), replace = find("ompi_mpi_op_replace");
  Handle bit_and = find("ompi_mpi_op_band"), bit_or = find("ompi_mpi_op_bor");
  Handle bit_xor = find("ompi_mpi_op_bxor");

  Entry<Handle, int*> size_of{"MPI_Comm_size"};
  Entry<Handle, int, int, Handle, Handle*> split_by_type{"MPI_Comm_split_type"};
  Entry<Handle*> free_communicator{"MPI_Comm_free"};
  Entry<const void*, int, Handle, void*, int, Handle, Handle> gather{"MPI_Allgather"};
  Entry<int, int, Handle, int*, void*> probe{"MPI_Iprobe"};

  Entry<intptr_t, int, Handle, Handle, void*, Handle*> allocate{"MPI_Win_allocate"};
  Entry<intptr_t, int, Handle, Handle, void*, Handle*> allocate_shared{"MPI_Win_allocate_shared"};
  Entry<Handle, int, intptr_t*, int*, void*> locate{"MPI_Win_shared_query"};
  Entry<int, Handle> lock{"MPI_Win_lock_all"};
  Entry<Handle> unlock{"MPI_Win_unlock_all"};
  Entry<Handle*> free_window{"MPI_Win_free"};

  using Move = Entry<void*, int, Handle, int, intptr_t, int, Handle, Handle>;
  Move put{"MPI_Put"}, get_from{"MPI_Get"};
  Entry<const void*, int, Handle, int, intptr_t, int, Handle, Handle, Handle> accumulate{
      "MPI_Accumulate"};
  Entry<const void*, void*, Handle, int, intptr_t, Handle, Handle> fetch{"MPI_Fetch_and_op"};
  Entry<const void*, const void*, void*, Handle, int, intptr_t, Handle> swap{
      "MPI_Compare_and_swap"};
  Entry<int, Handle> flush{"MPI_Win_flush"}, flush_here{"MPI_Win_flush_local"};

 private:
  Mpi();

  [[noreturn]] static void fail(const char* function, int status);

  bool is_ours_ = false;
};

}  // namespace tw::comm
