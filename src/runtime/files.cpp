#include "runtime/files.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "support/settings.h"
#include "support/system.h"
#include "support/text.h"

namespace tw {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail(std::string_view action, const std::string& path, int code = errno) {
  throw std::system_error(code, std::generic_category(), cat("cannot ", action, ' ', path));
}

std::string folder_with_room() {
  constexpr uintmax_t kRoom = 16 << 20;
  std::string usual = Settings::read().temporary_folder;
  for (const char* folder : {usual.c_str(), "/tmp", "/var/tmp", "/dev/shm"}) {
    std::error_code error;
    const uintmax_t room = fs::space(folder, error).available;
    if (!error && room >= kRoom && access(cat(folder, '/').c_str(), W_OK | X_OK) == 0)
      return folder;
  }
  return usual;
}

/// As exec takes them.
std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace

File::File(int descriptor, const std::string& path) : descriptor_(descriptor) {
  if (descriptor < 0) fail("open", path);
  path_ = path;
}

File::File(const std::string& path, int flags)
    : File(open(path.c_str(), flags | O_CLOEXEC, S_IRUSR | S_IWUSR), path) {}

File File::in_memory() { return {open_in_memory(), "a file in memory"}; }

File::~File() { close(descriptor_); }

std::string File::read() const {
  std::string contents;
  std::array<char, 16384> piece;
  while (const ssize_t size = ::read(descriptor_, piece.data(), piece.size())) {
    if (size > 0) contents.append(piece.data(), size);
    if (size < 0 && errno != EINTR) fail("read", path_);
  }
  return contents;
}

void File::write(std::string_view contents) const {
  while (!contents.empty()) {
    const ssize_t size = ::write(descriptor_, contents.data(), contents.size());
    if (size > 0) contents.remove_prefix(size);
    if (size < 0 && errno != EINTR) fail("write", path_);
  }
}

std::string read_file(const std::string& path) { return File(path, O_RDONLY).read(); }

std::string read_own_file(const std::string& path) {
  const File file(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
  struct stat status {};
  if (fstat(file.descriptor(), &status) != 0 || status.st_uid != geteuid() ||
      (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    fail("trust", path, EPERM);
  }
  return file.read();
}

void write_file(const std::string& path, std::string_view contents) {
  File(path, O_WRONLY | O_CREAT | O_TRUNC).write(contents);
}

TemporaryFolder::TemporaryFolder() : TemporaryFolder(folder_with_room()) {}

TemporaryFolder::TemporaryFolder(const std::string& parent)
    : path_(fs::absolute(parent) / cat(kPrefix, "XXXXXX")) {
  if (!mkdtemp(path_.data())) fail("make a folder in", parent);
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

std::optional<std::string> find_program(const std::string& name,
                                        const std::vector<std::string>& folders) {
  const auto runs = [](const std::string& path) {
    return access(path.c_str(), X_OK) == 0 && fs::is_regular_file(path);
  };
  if (name.find('/') != std::string::npos) return runs(name) ? std::optional(name) : std::nullopt;
  for (const std::string& folder : folders) {
    if (std::string path = cat(folder, '/', name); runs(path)) return path;
  }
  return std::nullopt;
}

std::string file_identity(const std::string& path) {
  return cat(fs::canonical(path).string(), ' ', fs::file_size(path), ' ',
             static_cast<int64_t>(fs::last_write_time(path).time_since_epoch().count()));
}

Outcome run_program(std::vector<std::string> command, const TemporaryFolder& scratch) {
  const std::string log = scratch.path() + "/log";
  std::vector<std::string> environment = environment_variables();
  std::erase_if(environment, [](const std::string& entry) { return entry.starts_with("TMPDIR="); });
  environment.push_back("TMPDIR=" + scratch.path());

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  pid_t child = 0;
  const int code = posix_spawn(&child, command[0].c_str(), &actions, nullptr,
                               pointers_to(command).data(), pointers_to(environment).data());
  posix_spawn_file_actions_destroy(&actions);
  if (code != 0) fail("run", command[0], code);

  int status = 0;
  while (waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) fail("wait for", command[0]);
  }
  return {WIFEXITED(status) && WEXITSTATUS(status) == 0, read_file(log)};
}

}  // namespace tw
