#include "runtime/disk_cache.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <system_error>

#include "runtime/files.h"
#include "support/log.h"
#include "support/sha256.h"

namespace tw {
namespace {

namespace fs = std::filesystem;
using Clock = fs::file_time_type::clock;

/// Each format of entries has a folder of its own. In this one, an entry is named by its key, and
/// its time is that of its last use. It holds the checksum of its key and body, then the body:
/// perhaps a line of '#' and the label, then the log, a zero byte, and the image.
constexpr std::string_view kFormat = "v1";
constexpr size_t kDigestSize = 64;

/// A draft takes milliseconds, so the writer of one this old was killed.
constexpr std::chrono::minutes kAbandoned{10};

struct Contents {
  std::string label;
  Artifact artifact;
};

std::string encode(const std::string& key, const std::string& label, const Artifact& artifact) {
  const std::string body = cat('#', label, '\n', artifact.log.c_str(), '\0', artifact.image);
  return sha256(key + body) + body;
}

/// Nothing, unless the entry is there, is ours, and is whole.
std::optional<Contents> decode(const fs::path& path) try {
  const std::string entry = read_own_file(path);
  const size_t end_of_text = entry.find('\0', kDigestSize);
  if (end_of_text == std::string::npos ||
      !entry.starts_with(sha256(path.filename().string() + entry.substr(kDigestSize)))) {
    return std::nullopt;
  }
  const std::string text = entry.substr(kDigestSize, end_of_text - kDigestSize);
  const std::string image = entry.substr(end_of_text + 1);
  if (!text.starts_with('#')) return Contents{"", {image, text}};
  const size_t end_of_label = text.find('\n');
  return Contents{text.substr(1, end_of_label - 1), {image, text.substr(end_of_label + 1)}};
} catch (const std::system_error&) {
  return std::nullopt;
}

/// The files in the folder that are the cache's own. Another process may remove any at any time.
struct Listing {
  std::vector<fs::path> entries, drafts;

  explicit Listing(const std::string& folder) {
    if (!fs::is_directory(folder)) return;
    for (const fs::path& path : fs::directory_iterator(folder)) {
      const std::string name = path.filename();
      if (name.starts_with(TemporaryFolder::kPrefix)) drafts.push_back(path);
      if (name.size() == kDigestSize && name.find_first_not_of("0123456789abcdef") == name.npos) {
        entries.push_back(path);
      }
    }
  }
};

/// Those that are still there, with how long each has been unused, the shortest first.
std::vector<std::pair<Clock::duration, fs::path>> by_idleness(const std::vector<fs::path>& paths) {
  std::vector<std::pair<Clock::duration, fs::path>> sorted;
  const auto now = Clock::now();
  for (const fs::path& path : paths) {
    std::error_code gone;
    const auto used = fs::last_write_time(path, gone);
    if (!gone) sorted.emplace_back(now - used, path);
  }
  std::ranges::sort(sorted);
  return sorted;
}

/// The system's own stamps are too coarse to order uses. A read-only cache goes unstamped.
void stamp(const fs::path& path) {
  std::error_code ignored;
  fs::last_write_time(path, Clock::now(), ignored);
}

}  // namespace

DiskCache::DiskCache(const Settings& settings)
    : root_(settings.cache_folder),
      folder_(root_.empty() ? "" : cat(root_, '/', kFormat)),
      enabled_(settings.file_caching),
      capacity_(settings.cache_capacity) {}

Artifact DiskCache::get(const std::string& label, const std::string& recipe,
                        const std::function<Artifact()>& make) const {
  if (!enabled_) return make();
  const std::string key = sha256(cat(label, '\n', recipe));
  std::optional<Artifact> artifact = fetch(key);
  log(Level::Info, label, artifact ? ": found in" : ": not in", " the disk cache, as ", key);
  if (!artifact) keep(key, label, artifact.emplace(make()));
  return std::move(*artifact);
}

/// Entries are run as code, so nobody else may be able to write them.
void DiskCache::open() const {
  if (root_.empty()) throw std::runtime_error("neither TILEWRIGHT_CACHE_DIR nor HOME is set");
  std::error_code ignored;
  fs::create_directories(fs::path(folder_).parent_path().parent_path(), ignored);
  mkdir(root_.c_str(), S_IRWXU);
  if (mkdir(folder_.c_str(), S_IRWXU) != 0 && errno != EEXIST) {
    const int code = errno;
    throw std::system_error(code, std::generic_category(), "cannot make " + folder_);
  }
  struct stat status {};
  if (lstat(folder_.c_str(), &status) != 0 || !S_ISDIR(status.st_mode)) {
    throw std::runtime_error(folder_ + " is not a folder");
  }
  if (status.st_uid != geteuid()) throw std::runtime_error(folder_ + " belongs to another user");
  if ((status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    throw std::runtime_error(folder_ + " can be written by other users");
  }
}

std::optional<Artifact> DiskCache::fetch(const std::string& key) const try {
  open();
  const fs::path path = cat(folder_, '/', key);
  std::optional<Contents> contents = decode(path);
  if (!contents) return std::nullopt;
  stamp(path);
  return std::move(contents->artifact);
} catch (const std::runtime_error&) {
  return std::nullopt;
}

/// Nothing is synced: the checksum catches what a crash of the machine leaves.
void DiskCache::keep(const std::string& key, const std::string& label,
                     const Artifact& artifact) const try {
  open();
  const TemporaryFolder drafts(folder_);
  const std::string draft = drafts.path() + "/entry";
  write_file(draft, encode(key, label, artifact));
  stamp(draft);
  fs::rename(draft, cat(folder_, '/', key));
  evict();
} catch (const std::runtime_error& error) {
  log(Level::Info, label, ": not kept in the disk cache: ", error.what());
}

void DiskCache::evict() const {
  const Listing listing(folder_);
  std::error_code ignored;
  for (const auto& [idle, draft] : by_idleness(listing.drafts)) {
    if (idle > kAbandoned) fs::remove_all(draft, ignored);
  }
  if (listing.entries.size() <= capacity_) return;
  const auto sorted = by_idleness(listing.entries);
  for (size_t i = capacity_; i < sorted.size(); ++i) {
    if (fs::remove(sorted[i].second, ignored))
      log(Level::Debug, "evicted ", sorted[i].second.string());
  }
}

std::vector<DiskCache::Entry> DiskCache::entries() const {
  std::vector<Entry> result;
  for (const auto& [idle, path] : by_idleness(Listing(folder_).entries)) {
    const std::optional<Contents> contents = decode(path);
    std::error_code gone;
    const uint64_t bytes = fs::file_size(path, gone);
    if (gone) continue;
    result.push_back({path.filename(), contents ? std::optional(contents->label) : std::nullopt,
                      bytes, std::chrono::duration<double>(idle).count()});
  }
  return result;
}

size_t DiskCache::clear() const {
  const Listing listing(folder_);
  std::error_code ignored;
  for (const fs::path& draft : listing.drafts) fs::remove_all(draft, ignored);
  return std::ranges::count_if(listing.entries, [](const fs::path& p) { return fs::remove(p); });
}

std::optional<std::string> DiskCache::obstacle() const try {
  constexpr size_t kTypicalSize = 64 << 10;
  open();
  const TemporaryFolder drafts(folder_);
  write_file(drafts.path() + "/entry", std::string(kTypicalSize, 'x'));
  return std::nullopt;
} catch (const std::runtime_error& error) {
  return error.what();
}

}  // namespace tw
