// Which instructions the kernels use on this processor.
#pragma once

namespace lorafleet::kernels::cpu {

// Highway's name for the instruction set.
const char* instruction_set();
// Whether it multiplies a pair of bfloat16 numbers in the time of one float32: AVX512-BF16 on AMD.
bool has_pair_products();
// Whether it multiplies four bytes in that time: AVX512-VNNI.
bool has_byte_products();

}  // namespace lorafleet::kernels::cpu
