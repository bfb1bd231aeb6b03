#include "driver/transcript.h"

#include <cctype>
#include <cstdio>
#include <filesystem>

#include "runtime/files.h"
#include "support/text.h"

namespace tw {
namespace {

/// The letters, digits and underscores of some words, with a hyphen for each gap.
std::string file_name(std::string_view words) {
  std::string plain(words.substr(0, 200));
  for (char& c : plain) {
    if (std::isalnum(static_cast<unsigned char>(c)) == 0 && c != '_') c = ' ';
  }
  return join(split(plain, ' '), "-");
}

/// A new folder with the first number that is free, so that no run overwrites another's files.
std::string make_folder(const std::string& parent, const std::string& name) try {
  std::filesystem::create_directories(parent);
  for (int number = 1;; ++number) {
    const auto folder = std::filesystem::absolute(parent) / cat(name, '-', number);
    if (std::filesystem::create_directory(folder)) return folder;
  }
} catch (const std::system_error& error) {
  throw std::runtime_error(
      cat("TILEWRIGHT_KEEP_IR: cannot make a folder in '", parent, "': ", error.code().message()));
}

}  // namespace

Transcript::Transcript(const std::string& function, const Machine& machine,
                       const Settings& settings)
    : subject_(cat(function, " for ", machine)),
      prints_ir_(settings.print_ir),
      prints_times_(settings.time_profiling) {
  if (settings.ir_folder.empty()) return;
  folder_ = make_folder(settings.ir_folder, file_name(cat(function, ' ', machine.arch)));
}

void Transcript::finish(std::string_view phase) {
  const std::chrono::duration<double> taken = Clock::now() - began_;
  if (prints_times_) print_time(subject_, phase, taken.count());
  start();
}

void Transcript::show_text(std::string_view heading, const std::string& ir) {
  if (prints_ir_) std::fputs(cat("== ", heading, " ==\n", ir, '\n').c_str(), stderr);
  const int number = shown_++;
  keep(cat(number < 10 ? "0" : "", number, '-', file_name(heading), ".ir"), ir);
}

void Transcript::keep(std::string_view name, std::string_view contents) {
  if (keeps_files()) write_file(cat(folder_, '/', name), contents);
  start();
}

void print_time(const std::string& subject, std::string_view phase, double seconds) {
  std::fprintf(stderr, "%9.2f ms  %s: %s\n", 1e3 * seconds, subject.c_str(), text(phase).c_str());
}

}  // namespace tw
