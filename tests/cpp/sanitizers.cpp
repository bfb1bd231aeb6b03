/// The sanitizers call these, in a build that has them.

/// The CUDA driver maps memory where they would forbid it.
extern "C" [[gnu::visibility("default")]] const char* __asan_default_options() {
  return "protect_shadow_gap=0";
}

extern "C" [[gnu::visibility("default")]] const char* __lsan_default_suppressions() {
  return "leak:libcuda.so\nleak:libnvrtc.so\nleak:libnvJitLink.so\n";
}
