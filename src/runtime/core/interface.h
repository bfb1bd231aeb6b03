/* What all exported libraries have in common. The format changes whenever this does. */
#ifndef TILEWRIGHT_EXPORT_FORMAT
#define TILEWRIGHT_EXPORT_FORMAT 1

#include <stdbool.h>
#include <stdint.h>

/* What a kernel's function returns. */
enum {
  TILEWRIGHT_OK = 0,
  TILEWRIGHT_BAD_ARGUMENT = 1,
  TILEWRIGHT_NO_TARGET = 2, /* The library has no code for the tensors' device. */
  TILEWRIGHT_OUT_OF_MEMORY = 3,
  TILEWRIGHT_DEVICE_ERROR = 4, /* The CUDA driver is missing, or has refused. */
  TILEWRIGHT_KERNEL_FAULT = 5  /* An assertion has failed on the CPU. */
};

enum {
  TILEWRIGHT_BOOL = 1,
  TILEWRIGHT_INT8 = 2,
  TILEWRIGHT_INT16 = 3,
  TILEWRIGHT_INT32 = 4,
  TILEWRIGHT_INT64 = 5,
  TILEWRIGHT_UINT8 = 6,
  TILEWRIGHT_UINT16 = 7,
  TILEWRIGHT_UINT32 = 8,
  TILEWRIGHT_UINT64 = 9,
  TILEWRIGHT_FLOAT8_E4M3FN = 10,
  TILEWRIGHT_FLOAT8_E5M2 = 11,
  TILEWRIGHT_FLOAT16 = 12,
  TILEWRIGHT_BFLOAT16 = 13,
  TILEWRIGHT_FLOAT32 = 14,
  TILEWRIGHT_FLOAT64 = 15,
  TILEWRIGHT_FLOAT4_E2M1FN_X2 = 16, /* An element is a byte that holds two. */
  TILEWRIGHT_FLOAT8_E8M0FNU = 17
};

#define TILEWRIGHT_HOST 0
#define TILEWRIGHT_CUDA(ordinal) ((ordinal) + 1)

typedef struct tilewright_tensor {
  void* data;
  int32_t dtype;
  int32_t device;
  int32_t rank;
  const int64_t* shape;
  const int64_t* strides; /* In elements. Null for dense and row-major. */
} tilewright_tensor;

#elif TILEWRIGHT_EXPORT_FORMAT != 1
#error "libraries of different export formats cannot be used in one file"
#endif
