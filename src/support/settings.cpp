#include "support/settings.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <climits>
#include <cstdlib>
#include <filesystem>
#include <stdexcept>

#include "support/text.h"

namespace tw {
namespace {

constexpr std::string_view kSwitch = "1, true, yes, on, 0, false, no or off";

/// A variable of the environment, to be read as one kind of value. An empty one counts as unset.
class Variable {
 public:
  explicit Variable(std::string name) : name_(std::move(name)) {
    const char* value = std::getenv(name_.c_str());
    if (value != nullptr && *value != '\0') value_ = value;
  }

  const std::optional<std::string>& text() const { return value_; }

  bool on(bool by_default = false, std::string_view expected = kSwitch) const {
    if (!value_) return by_default;
    const std::string word = lower_case();
    if (word == "1" || word == "true" || word == "yes" || word == "on") return true;
    if (word == "0" || word == "false" || word == "no" || word == "off") return false;
    refuse(expected);
  }

  std::optional<int> number(int least, int most = INT_MAX) const {
    if (!value_) return std::nullopt;
    if (const auto n = digits(); n && least <= *n && *n <= most) return n;
    refuse(cat("a whole number from ", least, most == INT_MAX ? " up" : cat(" to ", most)));
  }

  /// A path, or a switch that stands for the usual one.
  std::string place(const char* usual) const {
    if (value_ && value_->find_first_of("./") != std::string::npos) return *value_;
    return on(false, cat("a path with a dot or a slash in it, or ", kSwitch)) ? usual : "";
  }

  std::optional<int> level() const {
    if (!value_) return std::nullopt;
    constexpr std::array kLevels{"debug", "info", "warning", "error", "critical"};
    const auto* named = std::ranges::find(kLevels, lower_case());
    if (named != kLevels.end()) return 10 * static_cast<int>(named - kLevels.begin() + 1);
    if (const auto n = digits(); n && 0 <= *n && *n <= 50) return n;
    refuse(cat(join(kLevels), ", or a number from 0 to 50"));
  }

  std::vector<std::string> files() const {
    std::vector<std::string> paths = split(value_.value_or(""), ':');
    for (std::string& path : paths) {
      if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored)) {
        throw std::invalid_argument(cat(name_, " lists '", path, "', which is not a file"));
      }
      path = std::filesystem::absolute(path);
    }
    return paths;
  }

 private:
  std::string lower_case() const {
    std::string word = *value_;
    for (char& c : word) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    return word;
  }

  std::optional<int> digits() const {
    int n = 0;
    const char* end = value_->data() + value_->size();
    const auto [stop, error] = std::from_chars(value_->data(), end, n);
    return stop == end && error == std::errc() ? std::optional(n) : std::nullopt;
  }

  [[noreturn]] void refuse(std::string_view expected) const {
    throw std::invalid_argument(cat(name_, " must be ", expected, ", but is '", *value_, "'"));
  }

  std::string name_;
  std::optional<std::string> value_;
};

std::string usual_cache_folder() {
  if (const auto folder = Variable("XDG_CACHE_HOME").text()) return *folder + "/tilewright";
  if (const auto folder = Variable("HOME").text()) return *folder + "/.cache/tilewright";
  return "";
}

/// `own` gives a variable of Tilewright's by the rest of its name.
template <class Own>
Settings read_with(Own own) {
  Settings s;
  s.target = own("TARGET").text();
  s.arch = own("ARCH").text();
  s.libraries = own("LIBS").files();
  s.source_locations = !own("NO_SOURCE_LOCATION").on();
  s.dry_run = own("DRYRUN").on();
  s.threads = own("NUM_THREADS").number(1, 4096).value_or(s.threads);
  s.autotune_candidates = own("AUTOTUNE_CANDIDATES").number(1);
  s.batch_invariant = own("BATCH_INVARIANT").on();

  s.maps_peers = !own("COMM_FORCE_LIBRARY").on();
  s.patience_seconds = own("COMM_TIMEOUT").number(1).value_or(s.patience_seconds);

  s.cache_folder = own("CACHE_DIR").text().value_or(usual_cache_folder());
  s.file_caching = !own("DISABLE_FILE_CACHING").on();
  s.cache_capacity = own("FILE_CACHING_CAPACITY").number(0).value_or(s.cache_capacity);

  if (own("WARNINGS_AS_ERRORS").on()) s.warnings = Settings::Warnings::Fail;
  if (own("WARNINGS_IGNORE").on()) s.warnings = Settings::Warnings::Ignore;
  s.filter_stacktrace = own("FILTER_STACKTRACE").on(true);
  s.log_to_console = own("LOG_TO_CONSOLE").on();
  s.log_file = own("LOG_TO_FILE").place("tilewright.log");
  s.log_level = own("LOG_LEVEL").level();
  s.print_after_preprocessor = own("PRINT_AFTER_PREPROCESSOR").on();
  s.print_ir = own("PRINT_IR").on();
  s.ir_folder = own("KEEP_IR").place("tilewright-ir");
  s.time_profiling = own("JIT_TIME_PROFILING").on();

  s.c_compiler = split(Variable("CC").text().value_or(""), ' ');
  for (const char* name : {"CUDA_TOOLKIT_PATH", "CUDA_HOME", "CUDA_PATH"}) {
    if (const auto folder = Variable(name).text()) s.cuda_toolkits.push_back(*folder);
  }
  s.program_folders = split(Variable("PATH").text().value_or("/usr/bin:/bin"), ':');
  s.library_folders = split(Variable("LD_LIBRARY_PATH").text().value_or(""), ':');
  s.temporary_folder = Variable("TMPDIR").text().value_or("/tmp");
  s.nvshmem_home = Variable("NVSHMEM_HOME").text().value_or("");
  s.rocm = Variable("ROCM_PATH").text().value_or("/opt/rocm");
  return s;
}

}  // namespace

Settings Settings::read() {
  return read_with([](const char* name) { return Variable(cat("TILEWRIGHT_", name)); });
}

bool Settings::read_batch_invariant() {
  constexpr const char* kName = "TILEWRIGHT_BATCH_INVARIANT";
  return std::getenv(kName) != nullptr && Variable(kName).on();
}

std::vector<std::string> Settings::variables() {
  std::vector<std::string> names;
  read_with(
      [&](const char* name) { return Variable(names.emplace_back(cat("TILEWRIGHT_", name))); });
  return names;
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    if (end > start) parts.emplace_back(text.substr(start, end - start));
    start = end + 1;
  }
  return parts;
}

}  // namespace tw
