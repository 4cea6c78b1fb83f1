// Decodes a row block by block, and puts its columns in transformers' order.
#include "model/gguf/matrix.h"

#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "base/json.h"
#include "base/threads/parallel.h"

namespace lorafleet::model {
namespace {

WeightFormat format_at(const StoredTensor& tensor, const GgufPlace& place) {
  WeightFormat format = gguf_type(tensor.dtype).format;
  if (place.runs.empty()) return format;
  const auto run = static_cast<int>(place.in / std::ssize(place.runs));
  if (run % format.group != 0)
    throw InputError(fmt::format("tensor {} has blocks that span two heads", in_quotes(tensor.name)));
  if (format.unit_inputs > 0) format.unit_inputs = std::gcd(format.unit_inputs, run);
  return format;
}

template <class Item>
void reorder_runs(std::span<Item> items, std::span<const int32_t> runs) {
  if (runs.empty()) return;
  const std::vector<Item> stored(items.begin(), items.end());
  const size_t size = items.size() / runs.size();
  for (size_t run = 0; run < runs.size(); ++run)
    std::copy_n(&stored[runs[run] * size], size, &items[run * size]);
}

}  // namespace

GgufMatrix::GgufMatrix(const StoredTensor& tensor, const GgufPlace& place, int copy)
    : CheckedMatrix(format_at(tensor, place), std::ssize(place.rows), place.in),
      tensor_(tensor),
      type_(gguf_type(tensor.dtype)),
      place_(place),
      copy_(copy) {}

const uint8_t* GgufMatrix::blocks_of(int64_t row) const {
  const int64_t stored_row = copy_ * place_.stored_rows + place_.rows[row];
  return reinterpret_cast<const uint8_t*>(tensor_.bytes.data()) +
         stored_row * (in / type_.block_inputs) * type_.block_bytes;
}

void GgufMatrix::read_groups(int64_t row, std::span<float> scales, std::span<BlockTerms> terms) const {
  const uint8_t* block = blocks_of(row);
  for (int64_t input = 0; input < in; input += type_.block_inputs, block += type_.block_bytes)
    type_.read_scales(block, {&scales[input / format.group], &terms[input / format.group]});
  reorder_runs(scales, place_.runs);
  reorder_runs(terms, place_.runs);
}

void GgufMatrix::read(int64_t row, std::span<uint8_t> codes, std::span<float> scales,
                      std::span<uint8_t> zeros) const {
  const uint8_t* block = blocks_of(row);
  for (int64_t input = 0; input < in; input += type_.block_inputs, block += type_.block_bytes)
    type_.read_codes(block, &codes[input]);
  reorder_runs(codes, place_.runs);
  std::vector<BlockTerms> terms(groups());
  read_groups(row, scales, terms);
  std::ranges::fill(zeros, zero_of(format));
}

void GgufMatrix::read_terms(int64_t row, std::span<BlockTerms> terms) const {
  if (!format.has_offsets && format.unit_inputs == 0) return;
  std::vector<float> scales(groups());
  read_groups(row, scales, terms);
}

void GgufMatrix::check_values() const {
  parallel_for(out, threads_for(out * in), [&](int64_t row) {
    std::vector<float> scales(groups());
    std::vector<BlockTerms> terms(groups());
    read_groups(row, scales, terms);
    for (size_t group = 0; group < scales.size(); ++group) {
      if (!std::isfinite(scales[group]) || !std::isfinite(terms[group].offset))
        throw InputError(
            fmt::format("tensor {} holds a scale that is NaN or infinite", in_quotes(tensor_.name)));
    }
  });
}

}  // namespace lorafleet::model
