// Sizes come from the central directory and the data's place from the local header: torch leaves the local
// sizes zero, and pads only the local headers.
#include "formats/stored_zip.h"

#include <fmt/format.h>

#include "base/json.h"
#include "base/signature.h"
#include "formats/byte_reader.h"

namespace lorafleet::model {
namespace {

constexpr std::string_view kLocalHeader = "PK\x03\x04";
constexpr std::string_view kCentralHeader = "PK\x01\x02";
constexpr std::string_view kEnd = "PK\x05\x06";
constexpr std::string_view kEnd64 = "PK\x06\x06";
constexpr std::string_view kEnd64Locator = "PK\x06\x07";
constexpr size_t kLocatorBytes = 20;
constexpr size_t kMaxEndBytes = 22 + 0xffff;  // With the longest comment.
constexpr uint16_t kZip64Field = 1;
constexpr uint32_t kSeeZip64Field = 0xffffffff;

struct Directory {
  uint64_t members = 0;
  uint64_t offset = 0;
};

ByteReader record_at(std::span<const std::byte> file, uint64_t offset, std::string_view signature) {
  ByteReader reader(file);
  if (characters_of(reader.skip(offset).take(signature.size())) != signature)
    throw InputError(fmt::format("the file is damaged: its zip has no record at byte {}", offset));
  return reader;
}

Directory find_directory(std::span<const std::byte> file) {
  const std::string_view text = characters_of(file);
  const size_t tail = text.size() - std::min(text.size(), kMaxEndBytes);
  const size_t found = text.substr(tail).rfind(kEnd);
  if (found == std::string_view::npos) throw InputError("the file is cut short: its zip has no directory");
  const size_t end = tail + found;
  if (end >= kLocatorBytes && text.substr(end - kLocatorBytes).starts_with(kEnd64Locator)) {
    const auto offset = record_at(file, end - kLocatorBytes, kEnd64Locator).skip(4).read<uint64_t>();
    ByteReader record = record_at(file, offset, kEnd64);
    return {record.skip(28).read<uint64_t>(), record.skip(8).read<uint64_t>()};
  }
  ByteReader record = record_at(file, end, kEnd);
  return {record.skip(6).read<uint16_t>(), record.skip(4).read<uint32_t>()};
}

// The zip64 field holds, in this order, those of the numbers that did not fit.
void widen(ByteReader fields, std::initializer_list<uint64_t*> numbers) {
  while (fields.rest().size() >= 4) {
    const auto kind = fields.read<uint16_t>();
    ByteReader field(fields.take(fields.read<uint16_t>()));
    for (uint64_t* number : numbers) {
      if (kind == kZip64Field && *number == kSeeZip64Field) *number = field.read<uint64_t>();
    }
  }
}

std::span<const std::byte> data_at(std::span<const std::byte> file, uint64_t offset, uint64_t size) {
  ByteReader header = record_at(file, offset, kLocalHeader);
  const auto name_bytes = header.skip(22).read<uint16_t>();
  const auto field_bytes = header.read<uint16_t>();
  return header.skip(name_bytes + field_bytes).take(size);
}

}  // namespace

ZipMembers read_stored_zip(std::span<const std::byte> file) {
  const Directory directory = find_directory(file);
  ZipMembers members;
  for (uint64_t i = 0, next = directory.offset; i < directory.members; ++i) {
    ByteReader header = record_at(file, next, kCentralHeader);
    const bool is_encrypted = (header.skip(4).read<uint16_t>() & 1) != 0;
    const bool is_compressed = header.read<uint16_t>() != 0;
    uint64_t stored_size = header.skip(8).read<uint32_t>();
    uint64_t size = header.read<uint32_t>();
    const auto name_bytes = header.read<uint16_t>();
    const auto field_bytes = header.read<uint16_t>();
    const auto comment_bytes = header.read<uint16_t>();
    uint64_t offset = header.skip(8).read<uint32_t>();
    const std::string_view name = characters_of(header.take(name_bytes));
    widen(ByteReader(header.take(field_bytes)), {&size, &stored_size, &offset});
    next = file.size() - header.skip(comment_bytes).rest().size();

    if (is_encrypted || is_compressed || size != stored_size)
      throw InputError(
          fmt::format("its member {} is compressed, which torch.save never does", in_quotes(name)));
    if (!members.emplace(name, data_at(file, offset, size)).second)
      throw InputError(fmt::format("the file is damaged: its zip holds {} twice", in_quotes(name)));
  }
  return members;
}

}  // namespace lorafleet::model
