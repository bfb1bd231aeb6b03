#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace tw {

/// All that the environment can say; docs/running.md gives each variable's meaning. It is read
/// afresh for each compilation. A path that is empty stands for a feature that is off.
struct Settings {
  // What to compile, and how to run it.
  std::optional<std::string> target, arch;  ///< The driver checks these.
  std::vector<std::string> libraries;       ///< Absolute paths of files that exist.
  bool source_locations = true;
  bool dry_run = false;
  int threads = 0;  ///< 0 means one for each usable CPU.
  std::optional<int> autotune_candidates;
  bool batch_invariant = false;

  // Other ranks.
  bool maps_peers = true;
  int patience_seconds = 300;

  // The disk cache.
  std::string cache_folder;  ///< Where it is, even if it is not to be used.
  bool file_caching = true;
  int cache_capacity = 1000;

  // What to tell the user.
  enum class Warnings : uint8_t { Show, Ignore, Fail } warnings = Warnings::Show;
  bool filter_stacktrace = true;
  bool log_to_console = false;
  std::string log_file;
  std::optional<int> log_level;  ///< On the scale of Python's logging.
  bool print_after_preprocessor = false;
  bool print_ir = false;
  std::string ir_folder;
  bool time_profiling = false;

  // The system's own variables.
  std::vector<std::string> c_compiler;       ///< CC, split into words.
  std::vector<std::string> cuda_toolkits;    ///< CUDA_TOOLKIT_PATH, CUDA_HOME and CUDA_PATH.
  std::vector<std::string> program_folders;  ///< PATH.
  std::vector<std::string> library_folders;  ///< LD_LIBRARY_PATH.
  std::string temporary_folder;              ///< TMPDIR.
  std::string nvshmem_home;                  ///< NVSHMEM_HOME.
  std::string rocm;                          ///< ROCM_PATH.

  /// For a bad value, throws a std::invalid_argument whose text starts with the variable's name.
  static Settings read();

  /// That field alone, quickly enough for each call.
  static bool read_batch_invariant();

  /// The names of Tilewright's own variables.
  static std::vector<std::string> variables();
};

/// The parts of `text` between separators, without the empty ones.
std::vector<std::string> split(std::string_view text, char separator);

}  // namespace tw
