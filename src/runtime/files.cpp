#include "runtime/files.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <system_error>

#include "support/settings.h"
#include "support/text.h"

namespace tw {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail(std::string_view action, const std::string& path, int code = errno) {
  throw std::system_error(code, std::generic_category(), cat("cannot ", action, ' ', path));
}

using File = std::unique_ptr<FILE, int (*)(FILE*)>;

}  // namespace

std::string read_file(const std::string& path) {
  const File file(std::fopen(path.c_str(), "rbe"), std::fclose);
  if (!file) fail("read", path);
  std::string contents;
  std::array<char, 16384> piece;
  while (const size_t size = std::fread(piece.data(), 1, piece.size(), file.get())) {
    contents.append(piece.data(), size);
  }
  if (std::ferror(file.get()) != 0) fail("read", path);
  return contents;
}

void write_file(const std::string& path, std::string_view contents) {
  const File file(std::fopen(path.c_str(), "wbe"), std::fclose);
  if (!file || std::fwrite(contents.data(), 1, contents.size(), file.get()) != contents.size() ||
      std::fflush(file.get()) != 0) {
    fail("write", path);
  }
}

TemporaryFolder::TemporaryFolder() : TemporaryFolder(Settings::read().temporary_folder) {}

TemporaryFolder::TemporaryFolder(const std::string& parent)
    : path_(fs::absolute(parent) / "tilewright-XXXXXX") {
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
             fs::last_write_time(path).time_since_epoch().count());
}

bool run_program(std::vector<std::string> command, const std::string& log) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  pid_t child = 0;
  const int code = posix_spawn(&child, words[0], &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (code != 0) fail("run", command[0], code);

  int status = 0;
  while (waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) fail("wait for", command[0]);
  }
  return WIFEXITED(status) && WEXITSTATUS(status) == 0;
}

}  // namespace tw
