#include "runtime/disk_cache.h"

#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <optional>
#include <system_error>

#include "runtime/files.h"
#include "support/sha256.h"
#include "support/text.h"

namespace tw {
namespace {

/// Each format of entries has a folder of its own. In this one, an entry is the checksum of its key
/// and body, then the body: the log, a zero byte, and the image.
constexpr std::string_view kFormat = "v1";
constexpr size_t kChecksumSize = 64;

/// Entries are run as code, so nobody else may be able to write them.
bool make_private(const std::filesystem::path& folder) {
  std::error_code ignored;
  std::filesystem::create_directories(folder.parent_path(), ignored);
  mkdir(folder.c_str(), S_IRWXU);
  struct stat status {};
  return lstat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
         status.st_uid == geteuid() && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

std::optional<Artifact> fetch(const std::string& folder, const std::string& key) try {
  const std::string entry = read_file(cat(folder, '/', key));
  const size_t end_of_log = entry.find('\0', kChecksumSize);
  if (end_of_log == std::string::npos) return std::nullopt;
  if (!entry.starts_with(sha256(key + entry.substr(kChecksumSize)))) return std::nullopt;
  return Artifact{entry.substr(end_of_log + 1),
                  entry.substr(kChecksumSize, end_of_log - kChecksumSize)};
} catch (const std::system_error&) {
  return std::nullopt;
}

void keep(const std::string& folder, const std::string& key, const Artifact& binary) try {
  const std::string body = cat(binary.log.c_str(), '\0', binary.image);
  const TemporaryFolder drafts(folder);
  const std::string draft = drafts.path() + "/entry";
  write_file(draft, sha256(key + body) + body);
  std::filesystem::rename(draft, cat(folder, '/', key));
} catch (const std::system_error&) {
  // It will be made again next time.
}

}  // namespace

Artifact cached(const std::string& folder, const std::string& recipe,
                const std::function<Artifact()>& make) {
  const std::string entries = cat(folder, '/', kFormat);
  if (folder.empty() || !make_private(entries)) return make();
  const std::string key = sha256(recipe);
  if (auto found = fetch(entries, key)) return std::move(*found);
  Artifact binary = make();
  keep(entries, key, binary);
  return binary;
}

}  // namespace tw
