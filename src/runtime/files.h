#pragma once

#include <optional>
#include <string>
#include <vector>

/// The little that the runtime needs of files and processes. Failures are std::system_error.
namespace tw {

/// An open file, which is closed with this. Programs that are run do not inherit it.
class File {
 public:
  /// With the flags of open(2). A file that this creates is private to the user.
  File(const std::string& path, int flags);

  /// A file that is on no disk.
  static File in_memory();

  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  int descriptor() const { return descriptor_; }
  std::string read() const;
  void write(std::string_view contents) const;

 private:
  File(int descriptor, const std::string& path);

  std::string path_;
  int descriptor_;
};

std::string read_file(const std::string& path);

/// Refuses a link, and a file that another user owns or can write.
std::string read_own_file(const std::string& path);

void write_file(const std::string& path, std::string_view contents);

/// A new folder, private to the user, that is removed with all that it holds.
class TemporaryFolder {
 public:
  static constexpr std::string_view kPrefix = "tilewright-";

  /// By default, within the folder that the settings name; or, if that is full or cannot be
  /// written, within another of the system's.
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

struct Outcome {
  bool succeeded;
  std::string output;  ///< Standard output and error together.
};

/// Runs a program, given by its path and without a shell. Its temporary files go into `scratch`.
Outcome run_program(std::vector<std::string> command, const TemporaryFolder& scratch);

}  // namespace tw
