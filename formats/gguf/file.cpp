// Every count is held to the bytes that are left, before anything is sized by it.
#include "formats/gguf/file.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "base/json.h"
#include "base/signature.h"
#include "formats/byte_reader.h"
#include "formats/gguf/blocks.h"

namespace lorafleet::model {
namespace {

constexpr uint32_t kGgufText = 8;
constexpr uint32_t kGgufList = 9;
constexpr uint64_t kMostGgufEntries = 1 << 20;
constexpr uint64_t kMostGgufListItems = 1 << 24;
constexpr uint64_t kMostTensorSide = uint64_t{1} << 30;

// Calls `body` with a zero of the type that has this number.
template <class Body>
auto with_number_type(uint32_t type, const Body& body) {
  // clang-format off
  switch (type) {
    case 0: case 7: return body(uint8_t{});
    case 1: return body(int8_t{});
    case 2: return body(uint16_t{});
    case 3: return body(int16_t{});
    case 4: return body(uint32_t{});
    case 5: return body(int32_t{});
    case 6: return body(float{});
    case 10: return body(uint64_t{});
    case 11: return body(int64_t{});
    case 12: return body(double{});
    default: throw InputError(fmt::format("it has the type {}, which is no number", type));
  }
  // clang-format on
}

uint64_t read_count(ByteReader& reader, std::string_view what, uint64_t most) {
  const auto count = reader.read<uint64_t>();
  if (count > std::min<uint64_t>(most, reader.rest().size()))
    throw InputError(fmt::format("the GGUF file is damaged or cut short: it claims {} {}", count, what));
  return count;
}

std::string_view read_gguf_text(ByteReader& reader) {
  return characters_of(reader.take(read_count(reader, "bytes of text", UINT64_MAX)));
}

GgufValue read_gguf_value(ByteReader& reader, std::string_view key) {
  auto type = reader.read<uint32_t>();
  uint64_t count = 1;
  if (type == kGgufList) {
    type = reader.read<uint32_t>();
    count = read_count(reader, "items", kMostGgufListItems);
  }
  const std::span<const std::byte> start = reader.rest();
  for (uint64_t i = 0; type == kGgufText && i < count; ++i) read_gguf_text(reader);
  if (type != kGgufText) reader.skip(count * with_number_type(type, [](auto zero) { return sizeof(zero); }));
  return {key, type, count, start.first(start.size() - reader.rest().size())};
}

struct TensorPlace {
  uint64_t offset = 0;
  uint64_t bytes = 0;
};

TensorPlace read_tensor_entry(ByteReader& reader, StoredTensor& tensor) {
  const auto dimensions = reader.read<uint32_t>();
  if (dimensions < 1 || dimensions > kMaxDimensions)
    throw InputError(fmt::format("it claims {} dimensions", dimensions));
  double elements = 1;
  for (uint32_t i = 0; i < dimensions; ++i) {
    const auto size = reader.read<uint64_t>();
    elements *= static_cast<double>(size);
    if (size < 1 || size > kMostTensorSide || elements > 1e15)
      throw InputError(fmt::format("it claims a dimension of {}", size));
    tensor.shape.insert(tensor.shape.begin(), static_cast<int64_t>(size));
  }
  const GgufType& type = gguf_type(reader.read<uint32_t>());
  tensor.dtype = type.name;
  if (tensor.shape.back() % type.block_inputs != 0)
    throw InputError(fmt::format("its rows of {} do not fill blocks of {}", tensor.shape.back(), type.name));
  return {reader.read<uint64_t>(), static_cast<uint64_t>(elements) / type.block_inputs * type.block_bytes};
}

}  // namespace

std::vector<double> GgufValue::numbers() const {
  return within(in_quotes(key_), [&] {
    return with_number_type(type_, [&](auto zero) {
      ByteReader reader(bytes_);
      std::vector<double> numbers(count_);
      for (double& number : numbers) number = static_cast<double>(reader.read<decltype(zero)>());
      if (std::ranges::any_of(numbers, [](double number) { return std::isnan(number); }))
        throw InputError("it holds a NaN");
      return numbers;
    });
  });
}

std::vector<std::string_view> GgufValue::texts() const {
  if (type_ != kGgufText) throw InputError(fmt::format("{} must be text", in_quotes(key_)));
  ByteReader reader(bytes_);
  std::vector<std::string_view> texts(count_);
  for (std::string_view& text : texts) text = read_gguf_text(reader);
  return texts;
}

std::vector<double> Gguf::numbers(std::string_view key) const {
  const auto found = values.find(key);
  return found != values.end() ? found->second.numbers() : std::vector<double>();
}

std::vector<std::string_view> Gguf::texts(std::string_view key) const {
  const auto found = values.find(key);
  return found != values.end() ? found->second.texts() : std::vector<std::string_view>();
}

std::optional<double> Gguf::number(std::string_view key) const {
  const std::vector<double> all = numbers(key);
  return all.empty() ? std::nullopt : std::optional(all.front());
}

std::optional<std::string> Gguf::text(std::string_view key) const {
  const std::vector<std::string_view> all = texts(key);
  return all.empty() ? std::nullopt : std::optional<std::string>(all.front());
}

const StoredTensor* Gguf::tensor(std::string_view name) const {
  const auto found = std::ranges::find(tensors, name, &StoredTensor::name);
  return found != tensors.end() ? &*found : nullptr;
}

bool is_gguf(std::span<const std::byte> file) { return characters_of(file).starts_with("GGUF"); }

Gguf read_gguf(std::span<const std::byte> file) {
  if (!is_gguf(file))
    throw InputError("it is no GGUF file; a Git LFS pointer or a web page may have been saved in its place");
  ByteReader reader(file);
  if (const auto version = reader.skip(4).read<uint32_t>(); version != 2 && version != 3)
    throw InputError(
        fmt::format("GGUF version {} is not supported; 2 and 3 are, in little-endian order", version));
  const uint64_t tensor_count = read_count(reader, "tensors", kMostGgufEntries);
  Gguf gguf;
  for (uint64_t left = read_count(reader, "settings", kMostGgufEntries); left > 0; --left) {
    const std::string_view key = read_gguf_text(reader);
    if (!gguf.values.emplace(key, within(in_quotes(key), [&] { return read_gguf_value(reader, key); }))
             .second)
      throw InputError(fmt::format("the setting {} is stored twice", in_quotes(key)));
  }
  std::vector<TensorPlace> places;
  while (places.size() < tensor_count) {
    StoredTensor& tensor = gguf.tensors.emplace_back(StoredTensor{std::string(read_gguf_text(reader))});
    places.push_back(
        within("tensor " + in_quotes(tensor.name), [&] { return read_tensor_entry(reader, tensor); }));
  }
  const auto alignment =
      static_cast<size_t>(std::clamp(gguf.number("general.alignment").value_or(32), 1.0, 1e9));
  const size_t start = (file.size() - reader.rest().size() + alignment - 1) / alignment * alignment;
  const std::span<const std::byte> data = file.subspan(std::min(start, file.size()));
  for (size_t i = 0; i < places.size(); ++i) {
    const auto [offset, bytes] = places[i];
    if (offset > data.size() || bytes > data.size() - offset)
      throw InputError(
          fmt::format("the file is cut short: tensor {} lies past its end", in_quotes(gguf.tensors[i].name)));
    gguf.tensors[i].bytes = data.subspan(offset, bytes);
  }
  return gguf;
}

}  // namespace lorafleet::model
