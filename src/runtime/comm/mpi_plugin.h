#pragma once

#include <stdbool.h>
#include <stdint.h>

/// What Tilewright asks of MPI, in types that are the same for every implementation.
///
/// Implementations share a source interface but no binary one, so mpi_plugin.c is compiled against
/// the user's own. Each function returns null, or else what went wrong. All work on a private copy
/// of the world's communicator.

/// An MPI_Win that is locked for all ranks.
typedef struct MpiWindow MpiWindow;

/// What MPI has granted to threads.
typedef enum { kMpiMainThreadOnly, kMpiOneThreadAtATime, kMpiAnyThreads } MpiThreads;

typedef enum { kMpiReplace, kMpiSum, kMpiAnd, kMpiOr, kMpiXor } MpiOperator;

/// A byte of a rank's window.
typedef struct {
  MpiWindow* window;
  int rank;
  int64_t offset;
} MpiPlace;

typedef struct {
  /// Starts MPI, unless the program has.
  const char* (*start)(MpiThreads* threads);
  const char* (*join)(int* rank, int* size);
  /// Ends MPI, if `start` started it.
  const char* (*finish)(void);
  bool (*is_finished)(void);
  bool (*is_main_thread)(void);

  /// Counts the ranks that can share memory with this one, itself included.
  const char* (*count_neighbours)(int* count);
  const char* (*gather)(const void* own, int bytes, void* all);
  const char* (*make_progress)(void);

  const char* (*allocate)(int64_t bytes, bool is_shared, void* base, MpiWindow** window);
  /// Finds a rank's part of a shared window.
  const char* (*locate)(MpiWindow* window, int rank, void* base);
  const char* (*release)(MpiWindow* window);

  const char* (*put)(MpiPlace place, void* local, int bytes);
  const char* (*get)(MpiPlace place, void* local, int bytes);
  /// The atomic operations are on 4 or 8 bytes. `old` may be null here.
  const char* (*update)(MpiPlace place, int bytes, MpiOperator how, const void* value, void* old);
  const char* (*swap)(MpiPlace place, int bytes, const void* expected, const void* value,
                      void* old);

  /// These wait for the operations on a rank: until they are over, or their local side is.
  const char* (*flush)(MpiWindow* window, int rank);
  const char* (*flush_local)(MpiWindow* window, int rank);
} MpiPlugin;
