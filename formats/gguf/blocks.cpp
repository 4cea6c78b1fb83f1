// Each type's block, field by field.
#include "formats/gguf/blocks.h"

#include <fmt/format.h>

#include <cmath>
#include <cstring>

#include "base/json.h"
#include "base/tensor.h"

namespace lorafleet::model {
namespace {

float half_at(const uint8_t* place) {
  float value = 0;
  convert(place, DType::kFloat16, &value, DType::kFloat32, 1);
  return value;
}

// A run of kRun bytes holds as many codes in its low halves, and then as many in its high halves.
template <int kOffset, int kRun, int kCodes>
void read_nibbles(const uint8_t* block, uint8_t* codes) {
  for (int first = 0; first < kCodes; first += 2 * kRun) {
    const uint8_t* run = block + kOffset + first / 2;
    for (int i = 0; i < kRun; ++i) {
      codes[first + i] = run[i] & 15;
      codes[first + kRun + i] = run[i] >> 4;
    }
  }
}

void read_one_scale(const uint8_t* block, const BlockParts& to) { to.scales[0] = half_at(block); }

void read_scale_and_minimum(const uint8_t* block, const BlockParts& to) {
  to.scales[0] = half_at(block);
  to.terms[0].offset = -half_at(block + 2);
}

void read_exponent(const uint8_t* block, const BlockParts& to) {
  to.scales[0] = std::ldexp(1.0F, block[0] - 127);
}

// A word with each code's fifth bit comes before the nibbles.
template <int kOffset>
void read_five_bits(const uint8_t* block, uint8_t* codes) {
  read_nibbles<kOffset + 4, 16, 32>(block, codes);
  for (int i = 0; i < 32; ++i) codes[i] |= (block[kOffset + i / 8] >> i % 8 & 1) << 4;
}

void read_signed_bytes(const uint8_t* block, uint8_t* codes) {
  for (int i = 0; i < 32; ++i) codes[i] = block[2 + i] ^ 0x80;
}

// Two units, and then eight scales and eight offsets of 6 bits in 12 bytes.
void read_k_scales(const uint8_t* block, const BlockParts& to) {
  const float scale_unit = half_at(block);
  const float offset_unit = half_at(block + 2);
  const uint8_t* packed = block + 4;
  for (int group = 0; group < 8; ++group) {
    const int scale = group < 4 ? packed[group] & 63 : (packed[group + 4] & 15) | packed[group - 4] >> 6 << 4;
    const int offset = group < 4 ? packed[group + 4] & 63 : packed[group + 4] >> 4 | packed[group] >> 6 << 4;
    to.scales[group] = scale_unit * static_cast<float>(scale);
    to.terms[group] = {offset_unit * static_cast<float>(offset), scale_unit, offset_unit};
  }
}

void read_q5_k_codes(const uint8_t* block, uint8_t* codes) {
  read_nibbles<48, 32, 256>(block, codes);
  for (int group = 0; group < 8; ++group) {
    for (int i = 0; i < 32; ++i) codes[32 * group + i] |= (block[16 + i] >> group & 1) << 4;
  }
}

void read_q6_k_scales(const uint8_t* block, const BlockParts& to) {
  const float unit = half_at(block + 208);
  for (int group = 0; group < 16; ++group) {
    to.scales[group] = unit * static_cast<float>(static_cast<int8_t>(block[192 + group]));
    to.terms[group].scale_unit = unit;
  }
}

void read_q6_k_codes(const uint8_t* block, uint8_t* codes) {
  read_nibbles<0, 64, 256>(block, codes);
  for (int run = 0; run < 8; ++run) {
    for (int i = 0; i < 32; ++i)
      codes[32 * run + i] |= (block[128 + run / 4 * 32 + i] >> run % 4 * 2 & 3) << 4;
  }
}

void read_iq4_xs_scales(const uint8_t* block, const BlockParts& to) {
  const float unit = half_at(block);
  for (int group = 0; group < 8; ++group) {
    const int low = block[4 + group / 2] >> group % 2 * 4 & 15;
    const int high = block[2 + group / 4] >> group % 4 * 2 & 3;
    to.scales[group] = unit * static_cast<float>(16 * high + low - 32);
    to.terms[group].scale_unit = unit;
  }
}

// clang-format off
constexpr auto kGgufTypes = std::to_array<GgufType>({
    {0, "F32", 1, 4},
    {1, "F16", 1, 2},
    {30, "BF16", 1, 2},
    {8, "Q8_0", 32, 34, {Coding::kInt8, 32}, read_one_scale, read_signed_bytes},
    {2, "Q4_0", 32, 18, {Coding::kInt4, 32, BlockScales::kFloat16}, read_one_scale, read_nibbles<2, 16, 32>},
    {3, "Q4_1", 32, 20, {Coding::kInt4, 32, BlockScales::kFloat16, true}, read_scale_and_minimum, read_nibbles<4, 16, 32>},
    {6, "Q5_0", 32, 22, {Coding::kInt5, 32, BlockScales::kFloat16}, read_one_scale, read_five_bits<2>},
    {7, "Q5_1", 32, 24, {Coding::kInt5, 32, BlockScales::kFloat16, true}, read_scale_and_minimum, read_five_bits<4>},
    {12, "Q4_K", 256, 144, {Coding::kInt4, 32, BlockScales::kSteps, true, 256}, read_k_scales, read_nibbles<16, 32, 256>},
    {13, "Q5_K", 256, 176, {Coding::kInt5, 32, BlockScales::kSteps, true, 256}, read_k_scales, read_q5_k_codes},
    {14, "Q6_K", 256, 210, {Coding::kInt6, 16, BlockScales::kSteps, false, 256}, read_q6_k_scales, read_q6_k_codes},
    {20, "IQ4_NL", 32, 18, {Coding::kIq4, 32, BlockScales::kFloat16}, read_one_scale, read_nibbles<2, 16, 32>},
    {23, "IQ4_XS", 256, 136, {Coding::kIq4, 32, BlockScales::kSteps, false, 256}, read_iq4_xs_scales, read_nibbles<8, 16, 256>},
    {39, "MXFP4", 32, 17, {Coding::kFp4, 32, BlockScales::kBfloat16}, read_exponent, read_nibbles<1, 16, 32>},
    {10, "Q2_K"}, {11, "Q3_K"}, {16, "IQ2_XXS"}, {17, "IQ2_XS"}, {18, "IQ3_XXS"}, {19, "IQ1_S"}, {21, "IQ3_S"},
    {22, "IQ2_S"}, {29, "IQ1_M"}, {34, "TQ1_0"}, {35, "TQ2_0"}, {40, "NVFP4"}, {41, "Q1_0"}, {42, "Q2_0"},
});
// clang-format on

[[noreturn]] void refuse_type(std::string_view name) {
  std::string supported;
  for (const GgufType& type : kGgufTypes) {
    if (type.block_inputs > 0) supported += fmt::format("{}{}", supported.empty() ? "" : ", ", type.name);
  }
  throw InputError(fmt::format("the type {} is not supported; these are: {}", name, supported));
}

}  // namespace

const GgufType& gguf_type(uint32_t id) {
  const auto* type = std::ranges::find(kGgufTypes, id, &GgufType::id);
  if (type == kGgufTypes.end()) refuse_type(std::to_string(id));
  if (type->block_inputs == 0) refuse_type(type->name);
  return *type;
}

const GgufType& gguf_type(std::string_view name) {
  const auto* type = std::ranges::find(kGgufTypes, name, &GgufType::name);
  if (type == kGgufTypes.end()) refuse_type(in_quotes(name));
  return gguf_type(type->id);
}

}  // namespace lorafleet::model
