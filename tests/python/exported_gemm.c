// Runs an exported product of m x k and n x k on the first GPU, and prints how many results are
// wrong. It finds the driver with dlopen, so that it builds without CUDA.

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "kernels.h"

static void* driver;

static void check(const char* what, int status) {
  if (status == 0) return;
  printf("%s failed with %d\n", what, status);
  exit(1);
}

#define CU(name, types, ...) check(#name, ((int(*) types)dlsym(driver, #name))(__VA_ARGS__))

static void* on_gpu(const void* data, size_t bytes) {
  void* copy;
  CU(cuMemAlloc_v2, (void**, size_t), &copy, bytes);
  CU(cuMemcpyHtoD_v2, (void*, const void*, size_t), copy, data, bytes);
  return copy;
}

// Fills `values` with numbers from -2 to 2, and returns them on the GPU as float16.
static void* random_halves(int* values, int64_t count) {
  static const uint16_t bits[] = {0xc000, 0xbc00, 0, 0x3c00, 0x4000};
  uint16_t* halves = malloc(count * sizeof *halves);
  for (int64_t i = 0; i < count; ++i) {
    values[i] = rand() % 5 - 2;
    halves[i] = bits[values[i] + 2];
  }
  return on_gpu(halves, count * sizeof *halves);
}

int main(int count, char** words) {
  if (count != 4 || !(driver = dlopen("libcuda.so.1", RTLD_NOW))) return 1;
  const int64_t m = atoi(words[1]), n = atoi(words[2]), k = atoi(words[3]);
  void *context, *stream;
  CU(cuInit, (unsigned), 0);
  CU(cuDevicePrimaryCtxRetain, (void**, int), &context, 0);
  CU(cuCtxPushCurrent_v2, (void*), context);
  CU(cuStreamCreate, (void**, unsigned), &stream, 0);

  int *a = malloc(m * k * sizeof *a), *b = malloc(n * k * sizeof *b);
  float* c = malloc(m * n * sizeof *c);
  for (int64_t i = 0; i < m * n; ++i) c[i] = 0.5f;
  const int device = TILEWRIGHT_CUDA(0);
  const tilewright_tensor A = {
      random_halves(a, m * k), TILEWRIGHT_FLOAT16, device, 2, (int64_t[]){m, k}, NULL};
  const tilewright_tensor B = {
      random_halves(b, n * k), TILEWRIGHT_FLOAT16, device, 2, (int64_t[]){n, k}, NULL};
  const tilewright_tensor C = {
      on_gpu(c, m * n * sizeof *c), TILEWRIGHT_FLOAT32, device, 2, (int64_t[]){m, n}, NULL};
  for (int turn = 0; turn < 2; ++turn) {
    const int status = kernels_gemm(&A, &B, &C, stream);
    check(kernels_last_error(), status);
  }
  CU(cuStreamSynchronize, (void*), stream);
  CU(cuMemcpyDtoH_v2, (void*, const void*, size_t), c, C.data, m * n * sizeof *c);

  long wrong = 0;
  for (int64_t i = 0; i < m * n; ++i) {
    int sum = 0;
    for (int64_t p = 0; p < k; ++p) sum += a[i / n * k + p] * b[i % n * k + p];
    wrong += c[i] != (float)sum;
  }
  printf("%ld wrong\n", wrong);
  return 0;
}
