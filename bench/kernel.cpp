// The kernel rung: the time that the shrink and expand kernels add to each linear operation alone.
#include "bench/linears.h"

int main(int argc, char** argv) {
  using namespace lorafleet::bench;
  return run_linear_rung(argc, argv, LinearRung::kKernel);
}
