#include "support/settings.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <stdexcept>

#include "support/text.h"

namespace tw {
namespace {

/// An empty variable counts as unset.
std::optional<std::string> variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

bool flag(const char* name) {
  std::string value = variable(name).value_or("0");
  std::ranges::transform(value, value.begin(), [](unsigned char c) { return std::tolower(c); });
  if (value == "1" || value == "true" || value == "yes" || value == "on") return true;
  if (value == "0" || value == "false" || value == "no" || value == "off") return false;
  throw std::invalid_argument(
      cat(name, " must be 1, true, yes, on, 0, false, no or off, but is '", value, "'"));
}

int count(const char* name, int most) {
  const auto value = variable(name);
  if (!value) return 0;
  int n = 0;
  const char* end = value->data() + value->size();
  if (std::from_chars(value->data(), end, n).ptr != end || n < 1 || n > most) {
    throw std::invalid_argument(
        cat(name, " must be a whole number from 1 to ", most, ", but is '", *value, "'"));
  }
  return n;
}

std::string find_cache_folder() {
  if (flag("TILEWRIGHT_DISABLE_FILE_CACHING")) return "";
  if (const auto folder = variable("TILEWRIGHT_CACHE_DIR")) return *folder;
  if (const auto folder = variable("XDG_CACHE_HOME")) return *folder + "/tilewright";
  if (const auto folder = variable("HOME")) return *folder + "/.cache/tilewright";
  return "";
}

}  // namespace

Settings Settings::read() {
  Settings settings;
  settings.target = variable("TILEWRIGHT_TARGET");
  settings.cache_folder = find_cache_folder();
  settings.threads = count("TILEWRIGHT_NUM_THREADS", 4096);
  settings.print_ir = flag("TILEWRIGHT_PRINT_IR");
  settings.c_compiler = split(variable("CC").value_or(""), ' ');
  for (const char* name : {"CUDA_TOOLKIT_PATH", "CUDA_HOME", "CUDA_PATH"}) {
    if (const auto folder = variable(name)) settings.cuda_toolkits.push_back(*folder);
  }
  settings.program_folders = split(variable("PATH").value_or("/usr/bin:/bin"), ':');
  settings.library_folders = split(variable("LD_LIBRARY_PATH").value_or(""), ':');
  settings.temporary_folder = variable("TMPDIR").value_or("/tmp");
  return settings;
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
