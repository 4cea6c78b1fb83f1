// A file is a little-endian 64-bit length, a JSON header of that length, and the tensors' bytes.
#include "formats/safetensors.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>
#include <optional>

#include "base/error.h"
#include "base/json.h"
#include "base/signature.h"

namespace lorafleet::model {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.
constexpr int64_t kMaxInteger = std::numeric_limits<int64_t>::max();

std::optional<DType> dtype_named(std::string_view name) {
  if (name == "F32") return DType::kFloat32;
  if (name == "BF16") return DType::kBfloat16;
  if (name == "F16") return DType::kFloat16;
  return std::nullopt;
}

uint64_t header_size_of(std::span<const std::byte> file) {
  refuse_placeholder(file);
  uint64_t size = 0;
  if (file.size() <= sizeof(size))
    throw InputError(fmt::format("the file is cut short: it has {} bytes", file.size()));
  std::memcpy(&size, file.data(), sizeof(size));
  const std::string_view text = characters_of(file);
  if (size > kMaxHeaderBytes || text[sizeof(size)] != '{') {
    if (text.starts_with("PK\x03\x04") || text.starts_with("\x80\x02")) {
      throw InputError("not a safetensors file: it looks like the output of torch.save");
    }
    throw InputError(
        fmt::format("not a safetensors file: no JSON header of a sane length ({} bytes) opens it", size));
  }
  if (size > file.size() - sizeof(size)) {
    throw InputError(fmt::format("the file is cut short: it has {} bytes, and its header alone needs {}",
                                 file.size(), size + sizeof(size)));
  }
  return size;
}

// Tensors of other types are never read, so their sizes do not matter.
void check_size(const StoredTensor& tensor) {
  const std::optional<DType> dtype = dtype_named(tensor.dtype);
  if (!dtype) return;
  uint64_t size = size_of(*dtype);
  bool overflowed = false;
  for (const int64_t dimension : tensor.shape) overflowed |= __builtin_mul_overflow(size, dimension, &size);
  if (overflowed || size != tensor.bytes.size()) {
    throw InputError(fmt::format("its shape {} of {} does not fit its {} bytes", tensor.shape, tensor.dtype,
                                 tensor.bytes.size()));
  }
}

StoredTensor tensor_of(const Json& entry, std::span<const std::byte> data) {
  StoredTensor tensor{entry.key(), entry.at("dtype").as_text()};
  const Json& shape = entry.at("shape");
  if (shape.as_list().size() > kMaxDimensions) shape.refuse(fmt::format("{} sizes at most", kMaxDimensions));
  for (const Json& size : shape.as_list()) tensor.shape.push_back(size.as_integer(0, kMaxInteger));

  const Json& offsets = entry.at("data_offsets");
  if (offsets.as_list().size() != 2) offsets.refuse("a start and an end");
  const int64_t begin = offsets.as_list()[0].as_integer(0, kMaxInteger);
  const uint64_t end = offsets.as_list()[1].as_integer(begin, kMaxInteger);
  if (end > data.size()) {
    throw InputError(fmt::format("the file is cut short: the tensor ends at byte {}, and the data at {}", end,
                                 data.size()));
  }
  tensor.bytes = data.subspan(begin, end - begin);
  check_size(tensor);
  return tensor;
}

void check_coverage(const std::vector<StoredTensor>& tensors, std::span<const std::byte> data) {
  std::vector<const StoredTensor*> in_order;
  in_order.reserve(tensors.size());
  for (const StoredTensor& tensor : tensors) in_order.push_back(&tensor);
  std::ranges::sort(in_order, {},
                    [](const auto* tensor) { return std::pair(tensor->bytes.data(), tensor->bytes.size()); });
  const std::byte* next = data.data();
  for (const StoredTensor* tensor : in_order) {
    if (tensor->bytes.data() != next) {
      throw InputError(
          fmt::format("tensor {} {}", in_quotes(tensor->name),
                      tensor->bytes.data() < next ? "overlaps another" : "follows a gap in the data"));
    }
    next += tensor->bytes.size();
  }
  const auto rest = data.data() + data.size() - next;
  if (rest != 0) throw InputError(fmt::format("{} bytes follow the last tensor", rest));
}

}  // namespace

TensorView StoredTensor::view(const Shape& expected) const {
  const std::optional<DType> type = dtype_named(dtype);
  if (!type) {
    throw InputError(fmt::format("tensor {} has the type {}; only F32, BF16 and F16 are supported",
                                 in_quotes(name), in_quotes(dtype)));
  }
  if (shape != expected) {
    throw InputError(fmt::format("tensor {} has the wrong shape: {}, where {} is expected", in_quotes(name),
                                 shape, expected));
  }
  int64_t rows = 1;
  for (size_t i = 0; i + 1 < shape.size(); ++i) rows *= shape[i];
  const int64_t cols = shape.empty() ? 1 : shape.back();
  return {bytes.data(), *type, rows, cols, cols};
}

std::vector<StoredTensor> read_safetensors(std::span<const std::byte> file) {
  const uint64_t header_size = header_size_of(file);
  const Json header =
      within("its header", [&] { return Json::parse(file.subspan(sizeof(uint64_t), header_size)); });
  const std::span<const std::byte> data = file.subspan(sizeof(uint64_t) + header_size);
  std::vector<StoredTensor> tensors;
  for (const Json& entry : header.as_members()) {
    if (entry.key() == "__metadata__") continue;
    tensors.push_back(within("tensor " + in_quotes(entry.key()), [&] { return tensor_of(entry, data); }));
  }
  check_coverage(tensors, data);
  return tensors;
}

// Only a layer's tensors have a number in their names.
bool is_in(WeightPart part, std::string_view tensor_name) {
  return part == WeightPart::kAll || tensor_name.find_first_of("0123456789") == tensor_name.npos;
}

std::set<std::string> read_shard_index(std::span<const std::byte> index, WeightPart part) {
  const Json json = Json::parse(index);
  std::set<std::string> files;
  for (const Json& entry : json.at("weight_map").as_members()) {
    const std::string& file = entry.as_text();
    const bool is_plain =
        std::ranges::none_of(file, [](unsigned char c) { return c < ' ' || c == '/' || c == '\\'; });
    if (!is_plain || !file.ends_with(".safetensors")) entry.refuse("in a safetensors file beside the index");
    if (is_in(part, entry.key())) files.insert(file);
  }
  return files;
}

std::string safetensors_header(std::span<const TensorEntry> tensors) {
  constexpr std::array<std::string_view, 3> kTypeNames = {"F32", "BF16", "F16"};
  std::string header = R"({"__metadata__":{"format":"pt"})";
  uint64_t offset = 0;
  for (const TensorEntry& tensor : tensors) {
    uint64_t bytes = size_of(tensor.dtype);
    for (const int64_t size : tensor.shape) bytes *= size;
    header +=
        fmt::format(R"(,"{}":{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})", tensor.name,
                    kTypeNames.at(static_cast<size_t>(tensor.dtype)), tensor.shape, offset, offset + bytes);
    offset += bytes;
  }
  header += '}';
  header.resize((header.size() + 7) / 8 * 8, ' ');  // Aligns the data.
  const uint64_t size = header.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof(size)) + header;
}

}  // namespace lorafleet::model
