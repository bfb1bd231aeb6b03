#pragma once

#include <pthread.h>

#include <cstddef>
#include <span>
#include <string>
#include <vector>

/// What differs between Linux and macOS.
namespace tw {

#ifdef __APPLE__
inline constexpr bool kIsMacOs = true;
#else
inline constexpr bool kIsMacOs = false;
#endif

/// The numbers of the CPUs that the process was given, even if OpenMP has since bound this thread
/// to one of them; none if the system does not say.
std::vector<int> usable_cpus();

/// The time that the process's control groups allow it, in CPUs and rounded up; 0 if there is no
/// limit. `root` stands before the paths of /proc and /sys.
int cpu_quota(const std::string& root = "");

/// How many threads can be busy at once: the lesser of those two.
int cpu_share();

/// Negative if the system does not say.
int current_cpu();

/// Does nothing where threads cannot be placed.
void confine(std::span<const pthread_t> threads, std::span<const int> cpus);

void prefer_huge_pages(void* memory, size_t bytes);

/// The descriptor of a new file that is on no disk. Else it is negative, and `errno` says why.
int open_in_memory();

/// Each is "NAME=value".
std::vector<std::string> environment_variables();

}  // namespace tw
