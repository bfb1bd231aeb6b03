// What an exported kernel takes from its team. This is what runtime/host_program.cpp does for other
// calls.

#pragma once

#include "call.h"

static void tw_ask_team(tw_call* call, const char* failure) {
  if (failure) tw_fail(call, TILEWRIGHT_DEVICE_ERROR, "%s", failure);
}

// This comes after the tensors have said where they are.
static void tw_join(tw_call* call, const tilewright_team* team) {
  if (!team || team->version < TILEWRIGHT_TEAM_VERSION)
    return tw_fail(call, TILEWRIGHT_BAD_ARGUMENT,
                   "it needs a team, from tilewright::comm::Team::exported");
  if (team->device < TILEWRIGHT_HOST)
    return tw_fail(call, TILEWRIGHT_NO_TARGET,
                   "the ranks of a simulation cannot run exported kernels");
  if (call->first_tensor && call->device != team->device) {
    return tw_fail(call, TILEWRIGHT_BAD_ARGUMENT, "'%s' is on %s, but this rank is on %s",
                   call->first_tensor, tw_device_name(call->device).text,
                   tw_device_name(team->device).text);
  }
  call->device = team->device;
  call->team = team;
  tw_ask_team(call, team->check(team->self));
}

static tw_memory tw_routes(tw_call* call, const char* name, tw_memory tensor) {
  const void* routes = NULL;
  tw_ask_team(call, call->team->routes(call->team->self, tensor.data, tensor.bytes, &routes));
  if (!routes) tw_fail(call, TILEWRIGHT_BAD_ARGUMENT, "'%s' must be symmetric", name);
  return (tw_memory){(char*)routes, 0};
}

static tw_memory tw_staging(tw_call* call, int64_t bytes) {
  enum { ALIGNMENT = 256 };
  const int64_t start = call->staged;
  void* memory = NULL;
  call->staged += (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
  tw_ask_team(call, call->team->staging(call->team->self, call->staged, &memory));
  return (tw_memory){(char*)memory + start, bytes};
}
