#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lower/lower.h"
#include "runtime/disk_cache.h"

namespace tw {

/// What a compiler is given.
struct TranslationUnit {
  std::string name;  ///< For people.
  std::string text;
  std::vector<std::string> flags{};  ///< Besides those that the toolchain always passes.
  std::vector<SourceLoc> origins{};  ///< The user's line for each line of the text; or none.
};

/// From a lowered function to machine code for one architecture.
///
/// Only `identity` and `compile` look for the tool. If it is missing they throw a
/// std::runtime_error that says how to get it.
class Toolchain {
 public:
  struct Traits {
    std::string target;  ///< As in "sm_90a".
    std::string_view source_suffix, binary_suffix;
    int64_t longest_unrolled = INT64_MAX;  ///< The compiler unrolls no longer loop.
  };

  explicit Toolchain(Traits traits) : traits_(std::move(traits)) {}
  virtual ~Toolchain() = default;

  const Traits& traits() const { return traits_; }

  /// The function's launches as source, without flags.
  virtual TranslationUnit emit(const Function& lowered) const = 0;

  /// What the options ask of the compiler.
  virtual std::vector<std::string> flags(const Function& lowered, const Options& options) const = 0;

  /// All that the binary depends on besides the unit's text, or nothing if that cannot be known. It
  /// neither loads nor runs the tool.
  virtual std::optional<std::string> identity(const TranslationUnit& unit) const = 0;

  virtual Artifact compile(const TranslationUnit& unit) const = 0;

  /// What a user should hear of the compiler's log.
  virtual std::vector<std::string> remarks(const std::string& /*log*/) const { return {}; }

 private:
  Traits traits_;
};

/// Compiles through the disk cache, and then puts the user's lines into the binary.
Artifact compile_cached(const Toolchain& toolchain, const TranslationUnit& unit);

/// The toolchain that makes a function's machine code for a target.
std::unique_ptr<Toolchain> toolchain_for(const CpuTarget& target, const Function& lowered);
std::unique_ptr<Toolchain> toolchain_for(const GpuTarget& target, const Function& lowered);

}  // namespace tw
