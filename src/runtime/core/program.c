#include "program.h"

#include <inttypes.h>

#include "exported_team.h"

typedef struct {
  tw_call* call;
  const tw_program* program;
  tw_device* device;  // Without one, the run only measures.
  int64_t* frame;
  int64_t arena;
  int64_t used, most_used;  // Bytes of the arena.
  int64_t staged;           // Bytes of the team's staging memory.
} program_run;

static void run_steps(program_run* run, tw_range steps);

static const char* text_of(const program_run* run, tw_text text) {
  return run->program->pool.texts[text];
}

static int64_t value_of(const program_run* run, const tw_step* step, int64_t i) {
  const tw_pool* pool = &run->program->pool;
  return tw_evaluate(run->call, pool, pool->lists[step->values.first + i], run->frame);
}

static int64_t* operand_of(const program_run* run, const tw_step* step, int64_t i) {
  return &run->frame[run->program->pool.lists[step->operands.first + i]];
}

static void define_buffer(program_run* run, const tw_step* step, int64_t address, int64_t bytes) {
  run->frame[step->word] = address;
  run->frame[step->word + 1] = bytes;
}

static void define_view(program_run* run, const tw_step* step) {
  const int64_t* over = operand_of(run, step, 0);
  define_buffer(run, step, over[0], over[1]);
  if (over[0] % step->bytes == 0) return;
  tw_fail(run->call, TW_BAD_VALUE, "%s: the view '%s' is not aligned to the size of a %s",
          text_of(run, step->line), text_of(run, step->name), text_of(run, step->type));
}

static void define_routes(program_run* run, const tw_step* step) {
  const tilewright_team* team = run->call->team;
  const int64_t* tensor = operand_of(run, step, 0);
  const void* routes = NULL;
  tw_heed_team(run->call, team->routes(team->self, (void*)tensor[0], tensor[1], &routes));
  define_buffer(run, step, (int64_t)routes, 2 * step->bytes * team->size);
  if (routes) return;
  tw_fail(run->call, TW_BAD_VALUE,
          "%s: '%s' must be symmetric: a tensor from tw.comm.zeros, or a view of one",
          text_of(run, step->line), text_of(run, step->name));
}

static int64_t buffer_bytes(const program_run* run, const tw_step* step) {
  int64_t bytes = step->bytes;
  for (int64_t axis = 0; axis < step->values.count; ++axis) {
    if (__builtin_mul_overflow(bytes, tw_max(0, value_of(run, step, axis)), &bytes) ||
        bytes > INT64_MAX - TW_SCRATCH_ALIGNMENT) {
      tw_fail(run->call, TW_BAD_VALUE, "the scratch buffer '%s' is too large",
              text_of(run, step->name));
    }
  }
  return run->call->status ? 0 : bytes;
}

static void define_counter(program_run* run, const tw_step* step) {
  const int64_t bytes = buffer_bytes(run, step);
  tw_device* device = run->device;
  // A run that only measures must allow for the scratch memory that goes with counters.
  const void* counters = bytes == 0 ? NULL
                         : device   ? device->counters(device, run->call, bytes / step->bytes)
                                    : run;
  define_buffer(run, step, (int64_t)counters, bytes);
}

static void with_scratch(program_run* run, const tw_step* step, tw_range rest) {
  const int64_t bytes = buffer_bytes(run, step);
  if (run->arena || !run->device || bytes == 0) {
    const int64_t start = run->used;
    run->used += tw_round_up(bytes, TW_SCRATCH_ALIGNMENT);
    run->most_used = tw_max(run->most_used, run->used);
    define_buffer(run, step, run->arena + start, bytes);
    run_steps(run, rest);
    run->used = start;
  } else {
    void* memory = run->device->allocate(run->device, run->call, bytes);
    if (run->call->status) return;
    define_buffer(run, step, (int64_t)memory, bytes);
    run_steps(run, rest);
    run->device->release(run->device, run->call, memory);
  }
}

// A team has no staging memory if its library can send from anywhere.
static void with_staging(program_run* run, const tw_step* step, tw_range rest) {
  const tilewright_team* team = run->call->team;
  const int64_t bytes = buffer_bytes(run, step);
  const int64_t start = run->staged, end = start + tw_round_up(bytes, TW_SCRATCH_ALIGNMENT);
  void* memory = NULL;
  if (run->device) tw_heed_team(run->call, team->staging(team->self, end, &memory));
  if (!memory) return with_scratch(run, step, rest);
  run->staged = end;
  define_buffer(run, step, (int64_t)memory + start, bytes);
  run_steps(run, rest);
  run->staged = start;
}

static void run_launch(program_run* run, const tw_step* step) {
  const int64_t grid = value_of(run, step, 0);
  if (grid > INT32_MAX) {
    tw_fail(run->call, TW_BAD_VALUE,
            "%s: a grid of %" PRId64 " blocks is too large; the limit is %d",
            text_of(run, step->line), grid, INT32_MAX);
  }
  if (grid <= 0 || run->call->status) return;
  void* arguments[step->operands.count + 1];
  for (int64_t i = 0; i < step->operands.count; ++i) arguments[i] = operand_of(run, step, i);
  run->device->launch(run->device, run->call, step->kernel, grid, arguments);
}

static void run_loop(program_run* run, const tw_step* step) {
  for (int64_t i = 0, extent = value_of(run, step, 0); i < extent && !run->call->status; ++i) {
    run->frame[step->word] = i;
    run_steps(run, step->body);
  }
}

static void define_tensor_map(program_run* run, const tw_step* step) {
  const int64_t* tensor = operand_of(run, step, 0);
  define_buffer(run, step, tensor[0], tensor[1]);
  tw_evaluate_all(run->call, &run->program->pool, step->values, run->frame,
                  &run->frame[step->word + 2]);
}

static void run_steps(program_run* run, tw_range steps) {
  while (steps.count > 0 && !run->call->status) {
    const tw_step* step = &run->program->steps[steps.first];
    steps = (tw_range){steps.first + 1, steps.count - 1};
    switch ((tw_step_kind)step->kind) {
      case TW_LET: run->frame[step->word] = value_of(run, step, 0); break;
      case TW_IF: run_steps(run, value_of(run, step, 0) ? step->body : step->otherwise); break;
      case TW_FOR: run_loop(run, step); break;
      case TW_TENSOR_MAP: define_tensor_map(run, step); break;
      case TW_LAUNCH:
        if (run->device) run_launch(run, step);
        break;
      case TW_VIEW: define_view(run, step); break;
      case TW_ALL_MEMORY: define_buffer(run, step, 0, INT64_MAX / 16); break;
      case TW_TEAM_STATE:
        define_buffer(run, step, (int64_t)run->call->team->state, step->bytes);
        break;
      case TW_ROUTES: define_routes(run, step); break;
      case TW_COUNTER: define_counter(run, step); break;
      case TW_SCRATCH: return with_scratch(run, step, steps);
      case TW_STAGING: return with_staging(run, step, steps);
    }
  }
}

// Returns the most bytes of the arena that were in use.
static int64_t run_program(tw_call* call, const tw_program* program, const int64_t* given,
                           tw_device* device, void* arena) {
  int64_t frame[program->words + 1];
  for (int64_t i = 0; i < program->given_words; ++i) frame[i] = given[i];
  program_run run = {.call = call,
                     .program = program,
                     .device = device,
                     .frame = frame,
                     .arena = tw_round_up((int64_t)arena, TW_SCRATCH_ALIGNMENT)};
  run_steps(&run, program->body);
  return run.most_used;
}

void tw_run(tw_call* call, const tw_program* program, const int64_t* given, tw_device* device,
            void* arena) {
  run_program(call, program, given, device, arena);
}

int64_t tw_arena_bytes(tw_call* call, const tw_program* program, const int64_t* given) {
  const int64_t used = run_program(call, program, given, NULL, NULL);
  return used == 0 ? 0 : used + TW_SCRATCH_ALIGNMENT;
}
