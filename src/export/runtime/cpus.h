// The CPUs that the process was given, for an exported library. See support/system.cpp.
#pragma once

#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct {
  int threads;
#ifdef __linux__
  cpu_set_t usable;
#endif
} tw_cpus;

#ifdef __linux__

// OpenMP made its places of the process's CPUs, before it bound the first thread to the first.
static void tw_add_openmp_places(void) {
  int (*places)(void) = dlsym(RTLD_DEFAULT, "omp_get_num_places");
  int (*size)(int) = dlsym(RTLD_DEFAULT, "omp_get_place_num_procs");
  void (*list)(int, int*) = dlsym(RTLD_DEFAULT, "omp_get_place_proc_ids");
  int cpus[CPU_SETSIZE];
  for (int place = 0; places && size && list && place < places(); ++place) {
    if (size(place) > CPU_SETSIZE) continue;
    list(place, cpus);
    for (int i = 0; i < size(place); ++i) CPU_SET(cpus[i], &tw_cpus.usable);
  }
}

// Reads up to two numbers from a control group's file.
static void tw_read_limit(const char* mount, const char* group, const char* name, long long* first,
                          long long* second) {
  char path[1024];
  if (snprintf(path, sizeof path, "/sys/fs/cgroup%s%s/%s", mount, group, name) >= (int)sizeof path)
    return;
  FILE* file = fopen(path, "re");
  if (!file) return;
  if (fscanf(file, "%lld %lld", first, second) < 1) *first = 0;
  fclose(file);
}

// Each of the process's control groups, and each ancestor, may limit its time.
static void tw_keep_to_quota(void) {
  FILE* memberships = fopen("/proc/self/cgroup", "re");
  for (char line[900]; memberships && fgets(line, sizeof line, memberships);) {
    char* group = strchr(line, '/');
    if (!group) continue;
    const bool is_old = strstr(line, ":cpu:") || strstr(line, ":cpu,") || strstr(line, ",cpu:");
    if (!is_old && !strstr(line, "::/")) continue;
    for (char* end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
      long long time = 0, period = 0, unused;
      *end = 0;
      tw_read_limit(is_old ? "/cpu" : "", group, is_old ? "cpu.cfs_quota_us" : "cpu.max", &time,
                    &period);
      if (is_old) tw_read_limit("/cpu", group, "cpu.cfs_period_us", &period, &unused);
      if (time > 0 && period > 0 && time < period * tw_cpus.threads)
        tw_cpus.threads = (int)((time + period - 1) / period);
    }
  }
  if (memberships) fclose(memberships);
}

#endif

static void tw_find_cpus(void) {
  tw_cpus.threads = (int)sysconf(_SC_NPROCESSORS_ONLN);
#ifdef __linux__
  if (sched_getaffinity(0, sizeof tw_cpus.usable, &tw_cpus.usable) == 0) {
    if (getenv("OMP_PROC_BIND") || getenv("OMP_PLACES") || getenv("GOMP_CPU_AFFINITY") ||
        getenv("KMP_AFFINITY"))
      tw_add_openmp_places();
    tw_cpus.threads = CPU_COUNT(&tw_cpus.usable);
  }
  tw_keep_to_quota();
#endif
  const char* setting = getenv("TILEWRIGHT_NUM_THREADS");
  if (setting && atoi(setting) > 0) tw_cpus.threads = atoi(setting);
}

// A new thread would otherwise be confined to the CPUs of the one that starts it.
static bool tw_start_thread(pthread_t* thread, void* (*work)(void*), void* argument) {
  if (pthread_create(thread, NULL, work, argument) != 0) return false;
#ifdef __linux__
  pthread_setaffinity_np(*thread, sizeof tw_cpus.usable, &tw_cpus.usable);
#endif
  return true;
}
