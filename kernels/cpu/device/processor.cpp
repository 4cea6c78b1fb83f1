// Asks Highway and the compiler's run-time library.
#include "kernels/cpu/device/processor.h"

#include <hwy/targets.h>

namespace lorafleet::kernels::cpu {
namespace {

int64_t best_target() {
  const int64_t targets = hwy::SupportedTargets() & HWY_TARGETS;
  return targets & -targets;
}

}  // namespace

const char* instruction_set() { return hwy::TargetName(best_target()); }

#ifdef __x86_64__
// Intel's processors run the instruction at half the rate of a float32 one, which leaves no gain.
bool has_pair_products() {
  return best_target() == HWY_AVX3 && __builtin_cpu_supports("avx512bf16") != 0 &&
         __builtin_cpu_is("amd") != 0;
}

bool has_byte_products() { return best_target() == HWY_AVX3 && __builtin_cpu_supports("avx512vnni") != 0; }
#else
bool has_pair_products() { return false; }
bool has_byte_products() { return false; }
#endif

}  // namespace lorafleet::kernels::cpu
