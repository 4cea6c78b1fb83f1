// Shapes are known beforehand, so each header is written first and the data streams after it.
#include "adapter/merge/shards.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <cstring>

#include "base/error.h"

namespace lorafleet::model {
namespace {

constexpr size_t kWriteBytes = 4 << 20;

using Shard = std::span<const PlannedTensor>;

std::vector<Shard> split(Shard tensors, DType dtype, uint64_t shard_bytes) {
  std::vector<Shard> shards;
  while (!tensors.empty()) {
    size_t count = 1;
    for (uint64_t bytes = tensors[0].bytes(dtype); count < tensors.size(); ++count) {
      bytes += tensors[count].bytes(dtype);
      if (bytes > shard_bytes) break;
    }
    shards.push_back(tensors.first(count));
    tensors = tensors.subspan(count);
  }
  return shards;
}

std::string header_of(Shard shard, DType dtype) {
  std::vector<TensorEntry> entries;
  for (const PlannedTensor& tensor : shard)
    entries.push_back({tensor.name, tensor.own_dtype.value_or(dtype), tensor.shape});
  return safetensors_header(entries);
}

// Infinity and NaN have all bits of the exponent set. Adding one to it then carries into the sign.
bool all_finite(std::span<const std::byte> values, DType dtype) {
  const auto scan = [&](uint64_t exponent, uint64_t one, uint64_t sign) {
    uint64_t carries = 0;
    const auto add = [&](size_t at, size_t size) {
      uint64_t word = 0;
      std::memcpy(&word, values.data() + at, size);
      carries |= (word & exponent) + one;
    };
    size_t at = 0;
    for (; at + 8 <= values.size(); at += 8) add(at, 8);
    if (at < values.size()) add(at, values.size() - at);
    return (carries & sign) == 0;
  };
  constexpr uint64_t kEach32 = 0x0000'0001'0000'0001;
  constexpr uint64_t kEach16 = 0x0001'0001'0001'0001;
  if (dtype == DType::kFloat32) return scan(0x7f800000 * kEach32, 0x800000 * kEach32, 0x80000000 * kEach32);
  if (dtype == DType::kBfloat16) return scan(0x7f80 * kEach16, 0x80 * kEach16, 0x8000 * kEach16);
  return scan(0x7c00 * kEach16, 0x400 * kEach16, 0x8000 * kEach16);
}

void write_tensor(OutputFile& file, const PlannedTensor& tensor, DType dtype) {
  std::vector<std::byte> buffer;
  uint64_t written = 0;
  const auto flush = [&] {
    if (!all_finite(buffer, dtype)) {
      throw InputError(
          fmt::format("the merged tensor {} has a weight that {} cannot hold", tensor.name, name_of(dtype)));
    }
    file.append(buffer);
    written += buffer.size();
    buffer.clear();
  };
  const auto add_row = [&](const TensorView& view, int64_t row) {
    const size_t end = buffer.size();
    buffer.resize(end + view.cols * size_of(dtype));
    view.read_row(row, &buffer[end], dtype);
    if (buffer.size() >= kWriteBytes) flush();
  };

  const std::vector<HeldTensor> parts = tensor.compute();
  if (tensor.stacked) {
    for (const HeldTensor& part : parts) {
      for (int64_t row = 0; row < part.view.rows; ++row) add_row(part.view, row);
    }
  } else {
    for (int64_t row = 0; row < parts.front().view.rows; ++row) {
      for (const HeldTensor& part : parts) add_row(part.view, row);
    }
  }
  flush();
  invariant(written == tensor.bytes(dtype), "a tensor has the size that was planned");
}

}  // namespace

uint64_t PlannedTensor::bytes(DType dtype) const {
  uint64_t size = size_of(own_dtype.value_or(dtype));
  for (const int64_t extent : shape) size *= extent;
  return size;
}

int write_shards(const OutputFolder& folder, std::span<const PlannedTensor> tensors, DType dtype,
                 uint64_t shard_bytes, const std::function<void(const PlannedTensor&)>& on_written) {
  const std::vector<Shard> shards = split(tensors, dtype, shard_bytes);
  std::vector<std::string> places;
  uint64_t total_bytes = 0;
  for (size_t i = 0; i < shards.size(); ++i) {
    const std::string name = shards.size() == 1
                                 ? kWeightsFile
                                 : fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, shards.size());
    OutputFile file = folder.create(name);
    file.append(header_of(shards[i], dtype));
    for (const PlannedTensor& tensor : shards[i]) {
      write_tensor(file, tensor, tensor.own_dtype.value_or(dtype));
      places.push_back(fmt::format(R"(    "{}": "{}")", tensor.name, name));
      total_bytes += tensor.bytes(dtype);
      on_written(tensor);
    }
    file.sync();
  }
  if (shards.size() > 1) {
    folder.write(
        kWeightsIndexFile,
        fmt::format("{{\n  \"metadata\": {{\"total_size\": {}}},\n  \"weight_map\": {{\n{}\n  }}\n}}\n",
                    total_bytes, fmt::join(places, ",\n")));
  }
  return static_cast<int>(shards.size());
}

}  // namespace lorafleet::model
