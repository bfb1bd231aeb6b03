/// Compiled by the user's mpicc, when a job first needs it.

#include "mpi_plugin.h"

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct MpiWindow {
  MPI_Win handle;
};

static MPI_Comm ranks;
static bool is_ours;

static const char* failure(const char* function, int status) {
  static _Thread_local char message[MPI_MAX_ERROR_STRING + 64];
  char words[MPI_MAX_ERROR_STRING] = "";
  int length;
  MPI_Error_string(status, words, &length);
  snprintf(message, sizeof message, "%s failed: %s", function, words);
  return message;
}

#define TRY(function, ...)                                        \
  do {                                                            \
    const int status = function(__VA_ARGS__);                     \
    if (status != MPI_SUCCESS) return failure(#function, status); \
  } while (0)

/// Open MPI 4's component "rdma" crashes on a compare-and-swap between neighbours. Debian turns off
/// "pt2pt", which alone can use TCP, and which makes no windows if threads may call at once.
static int choose_thread_level(void) {
#if defined(OPEN_MPI) && OMPI_MAJOR_VERSION == 4
  setenv("OMPI_MCA_osc", "sm,pt2pt", 0);
  const char* components = getenv("OMPI_MCA_osc");
  if (components[0] != '^' && strstr(components, "pt2pt")) return MPI_THREAD_SERIALIZED;
#endif
  return MPI_THREAD_MULTIPLE;
}

static const char* start(MpiThreads* threads) {
  int is_started, level;
  TRY(MPI_Initialized, &is_started);
  is_ours = !is_started;
  if (is_ours) TRY(MPI_Init_thread, NULL, NULL, choose_thread_level(), &level);
  TRY(MPI_Query_thread, &level);
  *threads = level == MPI_THREAD_MULTIPLE     ? kMpiAnyThreads
             : level == MPI_THREAD_SERIALIZED ? kMpiOneThreadAtATime
                                              : kMpiMainThreadOnly;
  return NULL;
}

static const char* join(int* rank, int* size) {
  TRY(MPI_Comm_dup, MPI_COMM_WORLD, &ranks);
  TRY(MPI_Comm_set_errhandler, ranks, MPI_ERRORS_RETURN);
  TRY(MPI_Comm_rank, ranks, rank);
  TRY(MPI_Comm_size, ranks, size);
  return NULL;
}

static bool is_finished(void) {
  int answer = 0;
  MPI_Finalized(&answer);
  return answer;
}

static const char* finish(void) {
  if (is_ours && !is_finished()) TRY(MPI_Finalize, );
  return NULL;
}

static bool is_main_thread(void) {
  int answer = 0;
  MPI_Is_thread_main(&answer);
  return answer;
}

static const char* count_neighbours(int* count) {
  MPI_Comm neighbours;
  TRY(MPI_Comm_split_type, ranks, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &neighbours);
  TRY(MPI_Comm_size, neighbours, count);
  TRY(MPI_Comm_free, &neighbours);
  return NULL;
}

static const char* gather(const void* own, int bytes, void* all) {
  TRY(MPI_Allgather, own, bytes, MPI_BYTE, all, bytes, MPI_BYTE, ranks);
  return NULL;
}

static const char* make_progress(void) {
  int has_message;
  TRY(MPI_Iprobe, MPI_ANY_SOURCE, MPI_ANY_TAG, ranks, &has_message, MPI_STATUS_IGNORE);
  return NULL;
}

static const char* allocate(int64_t bytes, bool is_shared, void* base, MpiWindow** window) {
  MPI_Win handle;
  if (is_shared) {
    TRY(MPI_Win_allocate_shared, bytes, 1, MPI_INFO_NULL, ranks, base, &handle);
  } else {
    TRY(MPI_Win_allocate, bytes, 1, MPI_INFO_NULL, ranks, base, &handle);
  }
  TRY(MPI_Win_lock_all, MPI_MODE_NOCHECK, handle);
  *window = malloc(sizeof **window);
  if (!*window) return failure("malloc", MPI_ERR_NO_MEM);
  (*window)->handle = handle;
  return NULL;
}

static const char* locate(MpiWindow* window, int rank, void* base) {
  MPI_Aint bytes;
  int unit;
  TRY(MPI_Win_shared_query, window->handle, rank, &bytes, &unit, base);
  return NULL;
}

static const char* release(MpiWindow* window) {
  MPI_Win handle = window->handle;
  free(window);
  if (is_finished()) return NULL;
  TRY(MPI_Win_unlock_all, handle);
  TRY(MPI_Win_free, &handle);
  return NULL;
}

static const char* put(MpiPlace at, void* local, int bytes) {
  TRY(MPI_Put, local, bytes, MPI_BYTE, at.rank, at.offset, bytes, MPI_BYTE, at.window->handle);
  return NULL;
}

static const char* get(MpiPlace at, void* local, int bytes) {
  TRY(MPI_Get, local, bytes, MPI_BYTE, at.rank, at.offset, bytes, MPI_BYTE, at.window->handle);
  return NULL;
}

static MPI_Datatype word_of(int bytes) { return bytes == 4 ? MPI_UINT32_T : MPI_UINT64_T; }

static const char* update(MpiPlace at, int bytes, MpiOperator how, const void* value, void* old) {
  const MPI_Op ops[] = {[kMpiReplace] = MPI_REPLACE,
                        [kMpiSum] = MPI_SUM,
                        [kMpiAnd] = MPI_BAND,
                        [kMpiOr] = MPI_BOR,
                        [kMpiXor] = MPI_BXOR};
  const MPI_Datatype word = word_of(bytes);
  if (old) {
    TRY(MPI_Fetch_and_op, value, old, word, at.rank, at.offset, ops[how], at.window->handle);
  } else {
    TRY(MPI_Accumulate, value, 1, word, at.rank, at.offset, 1, word, ops[how], at.window->handle);
  }
  return NULL;
}

static const char* swap(MpiPlace at, int bytes, const void* expected, const void* value,
                        void* old) {
  TRY(MPI_Compare_and_swap, value, expected, old, word_of(bytes), at.rank, at.offset,
      at.window->handle);
  return NULL;
}

static const char* flush(MpiWindow* window, int rank) {
  TRY(MPI_Win_flush, rank, window->handle);
  return NULL;
}

static const char* flush_local(MpiWindow* window, int rank) {
  TRY(MPI_Win_flush_local, rank, window->handle);
  return NULL;
}

const MpiPlugin tilewright_mpi = {
    .start = start,
    .join = join,
    .finish = finish,
    .is_finished = is_finished,
    .is_main_thread = is_main_thread,
    .count_neighbours = count_neighbours,
    .gather = gather,
    .make_progress = make_progress,
    .allocate = allocate,
    .locate = locate,
    .release = release,
    .put = put,
    .get = get,
    .update = update,
    .swap = swap,
    .flush = flush,
    .flush_local = flush_local,
};
