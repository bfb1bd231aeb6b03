// What a function asks of its arguments: where each dynamic size is read, what each shape and
// stride must be, and which further facts choose a variant.
#pragma once

#include "formula.h"

enum { TW_MOST_AXES = 12, TW_VECTOR_BYTES = 16, TW_NO_DEVICE = -1 };

typedef struct {
  tw_text name;
  tw_word word;
  tw_flag is_tensor, is_output, is_used;
  int64_t dtype;
  tw_list shape, strides;              // Formulas.
  tw_text shape_names, strides_names;  // As in "n, 4"; or empty.
} tw_parameter;

// An extent or stride that equals `(scale * size + offset) / packing`.
typedef struct {
  int64_t parameter, axis;
  tw_flag is_stride;
  tw_formula scale, offset;
  int64_t packing;
} tw_source;

typedef struct {
  tw_text name, type;
  tw_word word;
  int64_t most;
  tw_range sources;  // The first that the call really has gives the value.
} tw_size;

// A parameter that is written, and another that is used.
typedef struct {
  int64_t written, other;
} tw_rivals;

typedef enum {
  TW_DISTINCT,  // All rivals are apart.
  TW_MAPPED,    // So are the team's ranks.
  TW_HOLDS,     // The subject is a formula.
  TW_ALIGNED,   // The subject is a parameter, and is not empty.
  TW_MULTIPLE,  // The subject is a size, and is positive.
  TW_ONE,       // The subject is a size.
} tw_fact_kind;

typedef struct {
  int64_t kind, subject, factor;
} tw_fact;

typedef struct {
  tw_pool pool;
  const tw_parameter* parameters;
  const tw_size* sizes;
  const tw_source* sources;
  const tw_rivals* rivals;
  const tw_fact* facts;
  int64_t parameter_count, size_count, rival_count;
  int64_t words;
  tw_word team;  // The first of the variables of ir/world.h; or -1.
  bool forbids_overlap;
  const char* null;  // What the callers' language calls a tensor that is left out.
} tw_signature;

typedef union {
  const tilewright_tensor* tensor;  // Null if it is left out.
  int64_t integer;
  float float32;
  double float64;
} tw_argument;

// Checks the inputs, and enters them and the dynamic sizes in a frame that has the team already.
// There is an argument for each parameter; those of the outputs are ignored.
TW_API void tw_bind_inputs(tw_call* call, const tw_signature* signature,
                           const tw_argument* arguments, int64_t* frame);

// Checks a tensor of the right dtype and rank against the sizes in the frame, and enters it there.
TW_API void tw_bind_output(tw_call* call, const tw_signature* signature, int64_t parameter,
                           const tilewright_tensor* tensor, int64_t* frame);

TW_API void tw_bind_team(const tw_signature* signature, const struct tilewright_team* team,
                         int64_t* frame);

// Where the tensors of a call are. It starts with TW_NO_DEVICE.
typedef struct {
  int device;
  int64_t first;  // The parameter that said so.
} tw_place;

// Notes that an argument is on a device, which must be that of the others.
TW_API void tw_locate(tw_call* call, const tw_signature* signature, int64_t parameter, int device,
                      tw_place* place);

// Fails the call with a message about an argument.
TW_API void tw_refuse(tw_call* call, tw_status status, const tw_signature* signature,
                      int64_t parameter, const char* format, ...)
    __attribute__((format(printf, 5, 6)));

// The size of an element of a known dtype.
TW_API int tw_element_bytes(int64_t dtype);

// For a frame in which all is bound. An overlap that the function forbids fails the call.
TW_API bool tw_holds(tw_call* call, const tw_signature* signature, const tw_fact* fact,
                     const int64_t* frame);
