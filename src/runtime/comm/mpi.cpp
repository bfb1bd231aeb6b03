#include "runtime/comm/mpi.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string_view>

#include "runtime/comm/engine.h"
#include "runtime/comm/watchdog.h"
#include "support/system.h"
#include "support/text.h"

namespace tw::comm {
namespace {

std::vector<std::string> gather(const std::string& text) {
  Mpi& mpi = Mpi::get();
  mpi.require_own_thread();
  const std::lock_guard lock(mpi.mutex);
  const auto length = static_cast<int>(text.size());
  std::vector<int> lengths(mpi.size);
  mpi.gather(&length, sizeof length, mpi.byte, lengths.data(), sizeof length, mpi.byte, mpi.ranks);
  const int room = std::ranges::max(lengths);
  std::string own = text, all(static_cast<size_t>(room) * mpi.size, '\0');
  own.resize(room);
  mpi.gather(own.data(), room, mpi.byte, all.data(), room, mpi.byte, mpi.ranks);
  std::vector<std::string> texts;
  for (const int each : lengths) texts.push_back(all.substr(texts.size() * room, each));
  return texts;
}

}  // namespace

Mpi& Mpi::get() {
  static Mpi& mpi = *new Mpi;
  return mpi;
}

/// A program that is linked with MPI has its own copies of the globals, so all are sought by name
/// in the whole process.
Mpi::Handle Mpi::find(const char* name) {
  if (dlopen(kIsMacOs ? "libmpi.40.dylib" : "libmpi.so.40", RTLD_NOW | RTLD_GLOBAL) == nullptr) {
    throw std::runtime_error(
        cat("ranks on CPUs, and any under mpirun, need Open MPI 4 or later: ", dlerror(),
            "; install it (on Debian, openmpi-bin), or add its folder to LD_LIBRARY_PATH"));
  }
  if (void* found = dlsym(RTLD_DEFAULT, name)) return found;
  throw std::runtime_error(cat("this MPI has no ", name));
}

Mpi::Mpi() {
  const Deadline deadline("the start of MPI");
  int is_started = 0;
  Entry<int*>("MPI_Initialized")(&is_started);
  if (is_started == 0) {
    // In release 4, "rdma" crashes on a compare-and-swap between neighbours, and Debian turns off
    // "pt2pt", which alone can use TCP.
    std::array<char, 256> version{};
    int length = 0;
    Entry<char*, int*>("MPI_Get_library_version")(version.data(), &length);
    if (std::string_view(version.data()).starts_with("Open MPI v4."))
      setenv("OMPI_MCA_osc", "sm,pt2pt", 0);
    // "pt2pt" makes no windows if threads may call at once.
    const char* components = std::getenv("OMPI_MCA_osc");
    const std::string_view chosen = components != nullptr ? components : "^";
    const bool takes_turns = !chosen.starts_with('^') && chosen.find("pt2pt") != chosen.npos;
    Entry<int*, char***, int, int*>("MPI_Init_thread")(
        nullptr, nullptr, takes_turns ? kSerialized : kMultiple, &level);
    is_ours_ = true;
  } else {
    Entry<int*>("MPI_Query_thread")(&level);
  }
  require_own_thread();
  Entry<Handle, Handle*>("MPI_Comm_dup")(find("ompi_mpi_comm_world"), &ranks);
  Entry<Handle, Handle>("MPI_Comm_set_errhandler")(ranks, find("ompi_mpi_errors_return"));
  Entry<Handle, int*>("MPI_Comm_rank")(ranks, &rank);
  size_of(ranks, &size);
  set_own_rank(rank);
}

void Mpi::require_own_thread() const {
  int may_call = level >= kSerialized;
  if (may_call == 0) Entry<int*>("MPI_Is_thread_main")(&may_call);
  if (may_call != 0) return;
  throw std::runtime_error(
      "MPI was started for its main thread alone; communicate from that one, or start it with "
      "MPI_Init_thread and MPI_THREAD_SERIALIZED");
}

bool Mpi::is_finished() const {
  int answer = 0;
  Entry<int*>("MPI_Finalized")(&answer);
  return answer != 0;
}

void Mpi::finish() {
  if (is_ours_ && !is_finished()) Entry<>("MPI_Finalize")();
}

void Mpi::fail(const char* function, int status) {
  std::array<char, 1024> words{};
  int length = 0;
  Entry<int, char*, int*>("MPI_Error_string")(status, words.data(), &length);
  throw std::runtime_error(cat(function, " failed: ", words.data()));
}

Bootstrap mpi_bootstrap() {
  return {Mpi::get().rank, Mpi::get().size, gather, [] { Mpi::get().finish(); }};
}

}  // namespace tw::comm
