/* What an exported kernel that communicates takes first. comm::Team::exported makes one. */
#ifndef TILEWRIGHT_TEAM_VERSION
#define TILEWRIGHT_TEAM_VERSION 1

#include <stdint.h>

/* Its fields are Tilewright's own business. Later versions only add to the end. */
typedef struct tilewright_team {
  int32_t version;
  int32_t rank, size;
  int32_t is_mapped;
  int32_t device; /* As in a tilewright_tensor. */
  const void* link;
  void* state;
  void* self;
  /* Each returns null, or else why it has failed. */
  const char* (*check)(void* self);
  const char* (*routes)(void* self, const void* data, int64_t bytes, const void** result);
  const char* (*staging)(void* self, int64_t bytes, void** result);
  const char* (*adopt)(void* self, void* module);
  void (*abandon)(void* self);
} tilewright_team;

#endif
