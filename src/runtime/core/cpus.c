#include "cpus.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef __linux__

#include <link.h>
#include <sched.h>

_Static_assert(sizeof(cpu_set_t) == sizeof(((tw_cpus*)0)->mask), "a mask is a cpu_set_t");

typedef struct {
  int count;
  const char* paths[16];
} openmp_libraries;

// Packages bring their own copies of OpenMP's runtime, under names of their own.
static int note_openmp(struct dl_phdr_info* library, size_t size, void* data) {
  (void)size;
  openmp_libraries* found = data;
  const char* slash = strrchr(library->dlpi_name, '/');
  const char* name = slash ? slash + 1 : library->dlpi_name;
  if (!strncmp(name, "libgomp", 7) || !strncmp(name, "libiomp", 7) || !strncmp(name, "libomp", 6))
    found->paths[found->count++] = library->dlpi_name;
  return found->count == sizeof found->paths / sizeof *found->paths;
}

// OpenMP made its places of the process's CPUs, before it bound the first thread to the first.
static void add_openmp_places(const char* path, cpu_set_t* set) {
  void* library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
  if (!library) return;
  int (*places)(void) = dlsym(library, "omp_get_num_places");
  int (*size)(int) = dlsym(library, "omp_get_place_num_procs");
  void (*list)(int, int*) = dlsym(library, "omp_get_place_proc_ids");
  int cpus[CPU_SETSIZE];
  for (int place = 0; places && size && list && place < places(); ++place) {
    if (size(place) > CPU_SETSIZE) continue;
    list(place, cpus);
    for (int i = 0; i < size(place); ++i) CPU_SET(cpus[i], set);
  }
  dlclose(library);
}

tw_cpus tw_usable_cpus(void) {
  tw_cpus cpus = {0};
  cpu_set_t set;
  if (sched_getaffinity(0, sizeof set, &set) != 0) return cpus;
  if (getenv("OMP_PROC_BIND") || getenv("OMP_PLACES") || getenv("GOMP_CPU_AFFINITY") ||
      getenv("KMP_AFFINITY")) {
    openmp_libraries found = {0};
    dl_iterate_phdr(note_openmp, &found);
    for (int i = 0; i < found.count; ++i) add_openmp_places(found.paths[i], &set);
  }
  cpus.count = CPU_COUNT(&set);
  memcpy(cpus.mask, &set, sizeof set);
  return cpus;
}

int tw_current_cpu(void) { return sched_getcpu(); }

void tw_confine(pthread_t thread, const tw_cpus* cpus, int avoided) {
  cpu_set_t set;
  memcpy(&set, cpus->mask, sizeof set);
  if (avoided >= 0) CPU_CLR(avoided, &set);
  pthread_setaffinity_np(thread, sizeof set, &set);
}

#else

tw_cpus tw_usable_cpus(void) { return (tw_cpus){0}; }
int tw_current_cpu(void) { return -1; }
void tw_confine(pthread_t thread, const tw_cpus* cpus, int avoided) {
  (void)thread, (void)cpus, (void)avoided;
}

#endif

static FILE* open_in(const char* folder, const char* name) {
  char path[4096];
  if (snprintf(path, sizeof path, "%s/%s", folder, name) >= (int)sizeof path) return NULL;
  return fopen(path, "re");
}

// Reads up to two numbers.
static void read_numbers(const char* folder, const char* name, long long* first,
                         long long* second) {
  FILE* file = open_in(folder, name);
  if (!file) return;
  if (fscanf(file, "%lld %lld", first, second) < 1) *first = 0;
  fclose(file);
}

// The limit of one control group, of either version.
static int quota_in(const char* folder) {
  long long time = 0, period = 0, unused;
  read_numbers(folder, "cpu.max", &time, &period);
  read_numbers(folder, "cpu.cfs_quota_us", &time, &unused);
  read_numbers(folder, "cpu.cfs_period_us", &period, &unused);
  return time > 0 && period > 0 ? (int)((time + period - 1) / period) : 0;
}

int tw_cpu_quota(const char* root) {
  FILE* memberships = open_in(root, "proc/self/cgroup");
  if (!memberships) return 0;
  int least = 0;
  for (char line[2048], folder[4096]; fgets(line, sizeof line, memberships);) {
    char* group = strchr(line, '/');
    const bool is_old = strstr(line, ":cpu:") || strstr(line, ":cpu,") || strstr(line, ",cpu:") ||
                        strstr(line, ",cpu,");
    if (!group || (!is_old && !strstr(line, "::/"))) continue;
    // Each ancestor limits it too, and a container may see only one of them, as the root.
    for (char* end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
      *end = 0;
      snprintf(folder, sizeof folder, "%.2000s/sys/fs/cgroup%s%s", root, is_old ? "/cpu" : "",
               group);
      const int quota = quota_in(folder);
      if (quota != 0 && (least == 0 || quota < least)) least = quota;
    }
  }
  fclose(memberships);
  return least;
}

int tw_cpu_share(void) {
  const int listed = tw_usable_cpus().count;
  const int64_t cpus = tw_max(1, listed != 0 ? listed : sysconf(_SC_NPROCESSORS_ONLN));
  const int quota = tw_cpu_quota("");
  return (int)(quota != 0 ? tw_min(cpus, quota) : cpus);
}

// The threads outlive any `dlclose`, even of a library into which this was linked statically.
static void stay_loaded(void) {
  Dl_info self;
  if (dladdr((void*)stay_loaded, &self))
    dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

bool tw_start_thread(pthread_t* thread, void* (*serve)(void*), const tw_cpus* cpus) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, stay_loaded);
  if (pthread_create(thread, NULL, serve, NULL) != 0) return false;
  tw_confine(*thread, cpus, -1);
  pthread_detach(*thread);
  return true;
}
