// Reads lora_weights.json.
#include "model/formats/nemo_slots.h"

#include <fmt/format.h>

#include <charconv>
#include <set>

namespace lorafleet::model {
namespace {

constexpr int kMaxRank = 1 << 16;
constexpr size_t kMaxSlots = 1024;

// The exporter writes it as a string.
int rank_of(const Json& value) {
  if (value.kind() != Json::Kind::kText) return static_cast<int>(value.as_integer(1, kMaxRank));
  const std::string& text = value.as_text();
  int rank = 0;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), rank).ptr;
  if (end != text.data() + text.size() || rank < 1 || rank > kMaxRank)
    value.refuse(fmt::format("an integer from 1 to {}", kMaxRank));
  return rank;
}

void refuse_other_keys(const Json& object, const std::set<std::string_view>& known) {
  for (const Json& member : object.as_members()) {
    if (member.is_set() && !known.contains(member.key()))
      throw InputError(
          fmt::format("the key {} is unknown, and may change the result", in_quotes(member.key())));
  }
}

}  // namespace

std::vector<NemoSlot> read_nemo_slots(const Json& index) {
  const Json& config = index.at("lora_config");
  refuse_other_keys(index, {"lora_config", "precision"});
  refuse_other_keys(config, {"lora_kqv_adapter", "precision"});
  const Json& table = config.at("lora_kqv_adapter");
  if (table.as_members().empty() || table.as_members().size() > kMaxSlots)
    table.refuse(fmt::format("1 to {} adapters", kMaxSlots));
  std::vector<NemoSlot> slots;
  std::set<std::string> keys;
  for (const Json& entry : table.as_members()) {
    refuse_other_keys(entry, {"key", "low_rank"});
    const Json& key = entry.at("key");
    slots.push_back({entry.key(), key.kind() == Json::Kind::kInteger ? key.shown() : key.as_text(),
                     rank_of(entry.at("low_rank"))});
    if (slots.back().key.empty() || !keys.insert(slots.back().key).second)
      key.refuse("a name that no other adapter has");
  }
  return slots;
}

bool is_nemo_tensor_file(std::string_view name) {
  return name.ends_with(".bin") && name.find(".adapter_layer.") != std::string_view::npos;
}

std::string slot_of_file(std::string_view name) {
  constexpr std::string_view kBefore = ".lora_kqv_adapter.";
  const size_t start = name.find(kBefore);
  if (start == std::string_view::npos) return "";
  name.remove_prefix(start + kBefore.size());
  return std::string(name.substr(0, name.find('.')));
}

}  // namespace lorafleet::model
