// The layer rung: the time that adapters on all seven projections add to a layer's four GEMMs and their
// epilogues.
#include "bench/linears.h"

int main(int argc, char** argv) {
  using namespace lorafleet::bench;
  return run_linear_rung(argc, argv, LinearRung::kLayer);
}
