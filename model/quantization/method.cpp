// Reads the settings that several methods have.
#include "model/quantization/method.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

namespace lorafleet::model {
namespace {

constexpr int kMaxGroup = 1 << 22;
constexpr int kGroupStep = 8;  // What every back end's kernels need.

}  // namespace

Coding integers_of(const Json& bits) {
  if (bits.as_number() != 4 && bits.as_number() != 8) bits.refuse("4 or 8");
  return bits.as_number() == 4 ? Coding::kInt4 : Coding::kInt8;
}

int group_of(const Json& group_size) {
  const auto size = static_cast<int>(group_size.as_integer(-1, kMaxGroup));
  if (size == -1) return 0;
  if (size == 0 || size % kGroupStep != 0)
    group_size.refuse(fmt::format("-1 or a multiple of {}", kGroupStep));
  return size;
}

void read_block(const Json& rows_and_cols, Storage& storage) {
  const std::span<const Json> sizes = rows_and_cols.as_list();
  if (sizes.size() != 2 || sizes[1].as_integer(1, kMaxGroup) % kGroupStep != 0)
    rows_and_cols.refuse(fmt::format("a number of rows and a multiple of {} columns", kGroupStep));
  storage.block_rows = static_cast<int>(sizes[0].as_integer(1, kMaxGroup));
  storage.format.group = group_of(sizes[1]);
}

void require_one_of(const Json& config, std::string_view key, std::initializer_list<std::string_view> texts) {
  if (config.get(key) == nullptr || std::ranges::count(texts, lowercase_text(config, key)) > 0) return;
  throw InputError(fmt::format("the {} {} is not supported; {} {}", key, config.at(key).shown(),
                               fmt::join(texts, ", "), texts.size() == 1 ? "is" : "are"));
}

void refuse_if_set(const Json& config, std::string_view key, std::string_view what) {
  if (config.is_set(key))
    throw InputError(fmt::format("{} are not supported: {} is {}", what, key, config.at(key).shown()));
}

std::string lowercase_text(const Json& config, std::string_view key) {
  std::string text = config.text(key).value_or("");
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
  return text;
}

}  // namespace lorafleet::model
