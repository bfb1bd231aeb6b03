#pragma once

#include <optional>
#include <string>
#include <vector>

/// The little that the runtime needs of files and processes. Failures are std::system_error.
namespace tw {

std::string read_file(const std::string& path);
void write_file(const std::string& path, std::string_view contents);

/// A new folder, private to the user, that is removed with all that it holds.
class TemporaryFolder {
 public:
  /// By default, within the folder that the settings name.
  TemporaryFolder();
  explicit TemporaryFolder(const std::string& parent);
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

/// Where a shell would find the program `name`.
std::optional<std::string> find_program(const std::string& name,
                                        const std::vector<std::string>& folders);

/// Text that changes when the file is replaced: its real path, size and time.
std::string file_identity(const std::string& path);

/// Runs a program, given by its path, with its output sent to `log`. Says whether it succeeded.
bool run_program(std::vector<std::string> command, const std::string& log);

}  // namespace tw
