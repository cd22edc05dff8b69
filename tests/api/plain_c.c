#include "sparsesmith/chess.h"
#include "sparsesmith/collection.h"
#include "sparsesmith/dense.h"
#include "sparsesmith/sparsesmith.h"
#include "sparsesmith/update.h"

int sum_through_the_c_header(void) {
  const int32_t indices[] = {0, 1};
  const float weight[] = {2, 3};
  float out = 0;
  const sparsesmith_runtime_options options = {.struct_size = sizeof options, .mode = SPARSESMITH_MODE_OFF};
  const sparsesmith_sparse_linear_args args = {.struct_size = sizeof args,
                                               .device = SPARSESMITH_CPU,
                                               .rows = 1,
                                               .max_active = 2,
                                               .inputs = 2,
                                               .width = 1,
                                               .indices = indices,
                                               .weight = weight,
                                               .out = &out};
  sparsesmith_runtime* runtime = 0;
  if (sparsesmith_runtime_create(&options, &runtime) == SPARSESMITH_OK)
    sparsesmith_sparse_linear_forward(runtime, &args);
  sparsesmith_runtime_destroy(runtime);
  return (int)out;
}
