#include "runtime/comm/mpi.h"

#include <algorithm>
#include <cstdlib>

#include "mpi_plugin_text.h"
#include "runtime/comm/engine.h"
#include "runtime/comm/watchdog.h"
#include "runtime/disk_cache.h"
#include "runtime/files.h"
#include "runtime/shared_library.h"
#include "support/text.h"

namespace tw::comm {
namespace {

[[noreturn]] void refuse(const std::string& reason) {
  throw std::runtime_error(
      "ranks on CPUs, and any under mpirun, need MPI and its headers; install them (on Debian, "
      "libopenmpi-dev or libmpich-dev), or set MPICC to its C compiler. " +
      reason);
}

Artifact compile_plugin(const std::string& mpicc) {
  const TemporaryFolder folder;
  const std::string stem = folder.path() + "/mpi_plugin";
  write_file(stem + ".h", kMpiPluginHeader);
  write_file(stem + ".c", kMpiPluginSource);
  const Outcome outcome =
      run_program({mpicc, "-O2", "-fPIC", "-shared", stem + ".c", "-o", stem + ".so"}, folder);
  if (!outcome.succeeded) refuse(cat(mpicc, " says:\n", outcome.output));
  return {read_file(stem + ".so"), outcome.output};
}

/// It is never unloaded, since MPI cannot be.
const MpiPlugin& load_plugin() {
  const Settings settings = Settings::read();
  const char* chosen = std::getenv("MPICC");
  const std::string name = chosen != nullptr && *chosen != '\0' ? chosen : "mpicc";
  const auto mpicc = find_program(name, settings.program_folders);
  if (!mpicc) refuse(cat("There is no program '", name, "'"));

  const std::string recipe =
      cat(*mpicc, '\n', file_identity(*mpicc), '\n', kMpiPluginHeader, kMpiPluginSource);
  const Artifact plugin = DiskCache(settings).get("the plug-in for " + *mpicc, recipe,
                                                  [&] { return compile_plugin(*mpicc); });
  static const auto& library = *new SharedLibrary(SharedLibrary::from_image(plugin.image));
  return *library.find<const MpiPlugin>("tilewright_mpi");
}

std::vector<std::string> gather(const std::string& text) {
  Mpi& mpi = Mpi::instance();
  mpi.require_own_thread();
  const std::lock_guard lock(mpi.mutex);
  const auto length = static_cast<int>(text.size());
  std::vector<int> lengths(mpi.size);
  check(mpi.gather(&length, sizeof length, lengths.data()));
  const int room = std::ranges::max(lengths);
  std::string own = text, all(static_cast<size_t>(room) * mpi.size, '\0');
  own.resize(room);
  check(mpi.gather(own.data(), room, all.data()));
  std::vector<std::string> texts;
  for (const int each : lengths) texts.push_back(all.substr(texts.size() * room, each));
  return texts;
}

}  // namespace

Mpi& Mpi::instance() {
  static Mpi& mpi = *new Mpi;
  return mpi;
}

Mpi::Mpi() : MpiPlugin(load_plugin()) {
  const Deadline deadline("the start of MPI");
  check(start(&threads));
  require_own_thread();
  check(join(&rank, &size));
  set_own_rank(rank);
}

void Mpi::require_own_thread() const {
  if (threads != kMpiMainThreadOnly || is_main_thread()) return;
  throw std::runtime_error(
      "MPI was started for its main thread alone; communicate from that one, or start it with "
      "MPI_Init_thread and MPI_THREAD_SERIALIZED");
}

Bootstrap mpi_bootstrap() {
  const Mpi& mpi = Mpi::instance();
  return {mpi.rank, mpi.size, gather, [&mpi] { check(mpi.finish()); }};
}

}  // namespace tw::comm
