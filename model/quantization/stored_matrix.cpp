// Gathers a row from its tensors, and looks for NaN.
#include "model/quantization/stored_matrix.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "base/json.h"
#include "base/threads/parallel.h"
#include "model/quantization/storage.h"

namespace lorafleet::model {
namespace {

bool has_fp8_nan(std::span<const std::byte> codes) {
  uint8_t largest = 0;
  for (const std::byte code : codes)
    largest = std::max<uint8_t>(largest, std::to_integer<uint8_t>(code) & 0x7f);
  return largest == 0x7f;
}

}  // namespace

int StoredMatrix::group_of(int64_t input) const {
  if (tensors_.groups == nullptr) return QuantizedMatrix::group_of(input);
  int32_t group = 0;
  std::memcpy(&group, tensors_.groups + input * sizeof(group), sizeof(group));
  return group;
}

void StoredMatrix::read(int64_t row, std::span<uint8_t> codes, std::span<float> scales,
                        std::span<uint8_t> zeros) const {
  const int64_t block = row / tensors_.block_rows;
  tensors_.codes.read(row, codes.first(in));
  read_scales(block, scales);
  if (tensors_.zeros.data != nullptr) return tensors_.zeros.read(block, zeros.first(groups()));
  std::ranges::fill(zeros, middle_of(format.coding));
}

void StoredMatrix::read_scales(int64_t block, std::span<float> scales) const {
  if (tensors_.exponents == nullptr) {
    tensors_.scales.read_row(block, scales.data(), DType::kFloat32);
    for (float& scale : scales) scale *= tensors_.scale_factor;
    return;
  }
  const int count = groups();
  // The byte 255 stands for NaN, and gives infinity here.
  for (int group = 0; group < count; ++group)
    scales[group] = std::ldexp(
        1.0F, std::to_integer<int>(tensors_.exponents[block * tensors_.exponent_step * count + group]) - 127);
}

void StoredMatrix::check_values() const {
  std::vector<float> scales(groups());
  for (int64_t block = 0; block * tensors_.block_rows < out; ++block) {
    read_scales(block, scales);
    if (!std::ranges::all_of(scales, [](float scale) { return std::isfinite(scale); }))
      throw InputError(
          fmt::format("tensor {} holds a scale that is NaN or infinite", in_quotes(tensors_.scales_name)));
  }
  if (format.coding != Coding::kFp8) return;
  parallel_for(out, threads_for(out * in), [&](int64_t row) {
    if (has_fp8_nan({tensors_.codes.data + row * in, static_cast<size_t>(in)}))
      throw InputError(fmt::format("tensor {} holds a NaN", in_quotes(tensors_.codes_name)));
  });
}

}  // namespace lorafleet::model
