#include "entry.h"

#include "cuda_device.h"
#include "exported_team.h"
#include "overlap.h"

static const char* parameter_name(const tw_signature* signature, int64_t parameter) {
  return signature->pool.texts[signature->parameters[parameter].name];
}

static void join_team(tw_call* call, const tilewright_team* team) {
  if (!team || team->version < TILEWRIGHT_TEAM_VERSION) {
    tw_fail(call, TW_BAD_VALUE, "it needs a team, from tilewright::comm::Team::exported");
  } else if (team->device < TILEWRIGHT_HOST) {
    tw_fail(call, TW_NO_TARGET, "the ranks of a simulation cannot run exported kernels");
  } else {
    tw_heed_team(call, team->check(team->self));
    call->team = team;
  }
}

// Where the tensors and the team are; or TW_NO_DEVICE.
static int device_of_call(tw_call* call, const tw_signature* signature,
                          const tw_argument* arguments) {
  tw_place place = {TW_NO_DEVICE, 0};
  for (int64_t i = 0; i < signature->parameter_count; ++i) {
    if (signature->parameters[i].is_tensor && arguments[i].tensor)
      tw_locate(call, signature, i, arguments[i].tensor->device, &place);
  }
  if (!call->team) return place.device;
  if (place.device != TW_NO_DEVICE && place.device != call->team->device) {
    tw_fail(call, TW_BAD_VALUE, "'%s' is on %s, but this rank is on %s",
            parameter_name(signature, place.first), tw_device_name(place.device).text,
            tw_device_name(call->team->device).text);
  }
  return call->team->device;
}

static void refuse_races(tw_call* call, const tw_entry* entry, const int64_t* frame) {
  const tw_signature* signature = entry->signature;
  const tw_fact distinct = {.kind = TW_DISTINCT};
  if (tw_holds(call, signature, &distinct, frame)) return;
  for (int64_t i = 0; i < signature->rival_count; ++i) {
    const tw_rivals* rivals = &signature->rivals[i];
    if (!tw_are_apart(signature, rivals, frame) &&
        tw_would_race(call, signature, rivals, (tw_sharing)entry->sharings[i], frame)) {
      tw_refuse(call, TW_BAD_VALUE, signature, rivals->written,
                "overlaps '%s', and threads would race on the two",
                parameter_name(signature, rivals->other));
    }
  }
}

// Null for a call that is not on a GPU. One without tensors takes the current GPU, if there is any.
static const tw_gpu* gpu_of_call(tw_call* call, const tw_entry* entry, int device) {
  bool has_code = false;
  for (int64_t i = 0; i < entry->code_count; ++i) has_code |= entry->codes[i].kind != TW_CPU_CODE;
  if (!has_code || device == TILEWRIGHT_HOST) return NULL;
  if (device != TW_NO_DEVICE) return tw_open_gpu(call, device - TILEWRIGHT_CUDA(0));
  return tw_has_gpu() ? tw_open_gpu(call, tw_current_gpu(call)) : NULL;
}

static bool can_run(const tw_code* code, int device, const tw_gpu* gpu) {
  if (code->kind == TW_CPU_CODE) return device <= TILEWRIGHT_HOST && code->runs_here();
  return gpu && gpu->capability >= code->capability &&
         (code->kind == TW_PTX || gpu->capability / 10 == code->capability / 10);
}

static bool suits(tw_call* call, const tw_code* code, const tw_signature* signature,
                  const int64_t* frame) {
  for (int64_t i = 0; i < code->condition_count; ++i) {
    const tw_condition* condition = &code->conditions[i];
    if (tw_holds(call, signature, &signature->facts[condition->fact], frame) != condition->holds)
      return false;
  }
  return true;
}

static tw_device* device_for(tw_call* call, tw_code* code, const tw_gpu* gpu) {
  tw_device** slot = &code->devices[gpu->ordinal];
  tw_device* known = __atomic_load_n(slot, __ATOMIC_ACQUIRE);
  if (known) return known;
  tw_device* made = tw_on_gpu(call, gpu, code->program, code->image);
  if (!made ||
      __atomic_compare_exchange_n(slot, &known, made, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
    return made;
  tw_free_gpu_device(made);
  return known;
}

static void run_code(tw_call* call, tw_code* code, const tw_gpu* gpu, const int64_t* frame) {
  if (code->kind == TW_CPU_CODE) {
    tw_cpu_device cpu = tw_on_cpu(code->program, code->blocks);
    return tw_run(call, code->program, frame, &cpu.device, NULL);
  }
  tw_device* device = device_for(call, code, gpu);
  if (!device) return;
  const char* failure = tw_take_report(device);
  if (failure) return tw_fail(call, TW_KERNEL_FAULT, "%s (in an earlier call)", failure);
  tw_run(call, code->program, frame, device, NULL);
}

static void run_entry(tw_call* call, const tw_entry* entry, const tw_argument* arguments) {
  const tw_signature* signature = entry->signature;
  int64_t frame[signature->words + 1];
  if (call->team) tw_bind_team(signature, call->team, frame);
  tw_bind_inputs(call, signature, arguments, frame);
  int device = device_of_call(call, signature, arguments);
  if (call->status) return;
  refuse_races(call, entry, frame);
  const tw_gpu* gpu = call->status ? NULL : gpu_of_call(call, entry, device);
  if (call->status) return;
  if (gpu) device = TILEWRIGHT_CUDA(gpu->ordinal);

  for (tw_code* code = entry->codes; code < entry->codes + entry->code_count; ++code) {
    if (can_run(code, device, gpu) && suits(call, code, signature, frame))
      return run_code(call, code, gpu, frame);
  }
  tw_fail(call, TW_NO_TARGET, "there is no code that %s can run; the library was built for %s",
          tw_device_name(device).text, entry->targets);
}

int tw_call_entry(const tw_entry* entry, const tilewright_team* team, const tw_argument* arguments,
                  void* stream) {
  tw_call call = {.name = entry->name, .stream = stream};
  if (entry->signature->team >= 0) join_team(&call, team);
  if (!call.status) run_entry(&call, entry, arguments);
  switch (call.status) {
    case TW_OK: return TILEWRIGHT_OK;
    case TW_BAD_TYPE:
    case TW_BAD_VALUE: return TILEWRIGHT_BAD_ARGUMENT;
    case TW_NO_TARGET: return TILEWRIGHT_NO_TARGET;
    case TW_NO_HOST_MEMORY:
    case TW_NO_DEVICE_MEMORY: return TILEWRIGHT_OUT_OF_MEMORY;
    case TW_KERNEL_FAULT: return TILEWRIGHT_KERNEL_FAULT;
    default: return TILEWRIGHT_DEVICE_ERROR;
  }
}

const char* tw_entry_error(void) { return tw_last_error(); }
