#pragma once

#include <functional>
#include <stdexcept>
#include <string>

namespace tilewright {

/// A line of the user's program. As a default argument, it is the caller's. Clang has
/// std::source_location only from version 15 on.
struct Location {
  Location(const char* file = __builtin_FILE(), int line = __builtin_LINE())
      : file(file), line(line) {}

  const char* file;  ///< Lasts as long as the process.
  int line;          ///< 0 if it is not known.
};

/// The base of Tilewright's exceptions. By itself: a tool, a device or Tilewright has failed.
class Error : public std::runtime_error {
 public:
  using runtime_error::runtime_error;
};

/// An argument is wrong. Nothing has run.
class ArgumentError : public Error {
 public:
  using Error::Error;
};

/// A program is wrong. The message starts with the line, if that is known.
class ProgramError : public Error {
 public:
  ProgramError(const std::string& message, Location where) : Error(message), where_(where) {}

  const Location& where() const { return where_; }

 private:
  Location where_;
};

/// The compiler saw it.
class CompileError : public ProgramError {
 public:
  using ProgramError::ProgramError;
};

/// The simulator saw it.
class KernelFault : public ProgramError {
 public:
  using ProgramError::ProgramError;
};

/// Hears of programs that are slow or doubtful, on the thread that builds, compiles or calls them.
using WarningHandler = std::function<void(const Location& where, const std::string& message)>;

/// Returns the handler before it. Without one, warnings go to the standard error.
WarningHandler set_warning_handler(WarningHandler handler);

}  // namespace tilewright
