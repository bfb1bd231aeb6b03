/* A program for the stored header of format 1. It must work with every later library of that
 * format. */
#include <stdio.h>

#include "kernels.h"

int main(void) {
  float x[15], y[15];
  const int64_t shape[] = {3, 5}, other[] = {5, 3};
  const tilewright_tensor a = {x, TILEWRIGHT_FLOAT32, TILEWRIGHT_HOST, 2, shape, NULL};
  tilewright_tensor b = {y, TILEWRIGHT_FLOAT32, TILEWRIGHT_HOST, 2, shape, NULL};
  for (int i = 0; i < 15; ++i) {
    x[i] = (float)i;
    y[i] = 99;
  }
  if (kernels_format() != TILEWRIGHT_EXPORT_FORMAT) return 1;
  if (kernels_scale(&a, -2, &b, NULL) != TILEWRIGHT_OK) return 2;
  for (int i = 0; i < 15; ++i) {
    if (y[i] != -2 * x[i]) return 3;
  }
  b.shape = other;
  if (kernels_scale(&a, -2, &b, NULL) != TILEWRIGHT_BAD_ARGUMENT) return 4;
  puts(kernels_last_error());
  return 0;
}
