// Reads lora_weights.json, and gives the headerless files their type and shape.
#include "adapter/import/nemo_export.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <set>

#include "adapter/import/nemo_config.h"
#include "base/signature.h"

namespace lorafleet::model {
namespace {

constexpr size_t kMaxSlots = 1024;
constexpr std::string_view kBeforeSlot = ".lora_kqv_adapter.";

// The exporter writes it as a string.
int rank_of(const Json& value) {
  if (value.kind() != Json::Kind::kText) return static_cast<int>(value.as_integer(1, kMaxNemoRank));
  const std::string& text = value.as_text();
  int rank = 0;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), rank).ptr;
  if (end != text.data() + text.size() || rank < 1 || rank > kMaxNemoRank)
    value.refuse(fmt::format("an integer from 1 to {}", kMaxNemoRank));
  return rank;
}

void refuse_other_keys(const Json& object, const std::set<std::string_view>& known) {
  for (const Json& member : object.as_members()) {
    if (member.is_set() && !known.contains(member.key()))
      throw InputError(
          fmt::format("the key {} is unknown, and may change the result", in_quotes(member.key())));
  }
}

std::string dtype_named(const Json& precision) {
  const std::string name = precision.kind() == Json::Kind::kText ? precision.as_text() : precision.shown();
  if (name == "bfloat16" || name == "bf16" || name == "bf16-mixed") return "BF16";
  if (name == "float16" || name == "fp16" || name == "16" || name == "16-mixed") return "F16";
  if (name == "float32" || name == "fp32" || name == "32") return "F32";
  precision.refuse("bfloat16, float16 or float32");
}

// TensorRT-LLM's loaders have assumed both 16-bit types, and a file's size cannot tell them apart.
std::string dtype_of(const Json& index) {
  const Json* outer = index.get("precision");
  const Json* inner = index.at("lora_config").get("precision");
  if (outer == nullptr && inner == nullptr) {
    throw InputError(
        R"(it does not say of which type the tensors are; add "precision": "bfloat16" or "float16", as exported)");
  }
  if (outer != nullptr && inner != nullptr && dtype_named(*outer) != dtype_named(*inner))
    throw InputError(fmt::format("it gives two precisions, {} and {}", outer->shown(), inner->shown()));
  return dtype_named(outer != nullptr ? *outer : *inner);
}

StoredTensor tensor_of(const AdapterFile& file, const NemoSlot& slot, const std::string& dtype,
                       const ModelSpec& spec) {
  const int64_t out = int64_t{spec.heads + 2 * spec.kv_heads} * spec.head_dim;
  const Shape shape = file.name.ends_with(".linear_in.weight.bin") ? Shape{spec.hidden, slot.lora_rank}
                                                                   : Shape{slot.lora_rank, out};
  if (const uint64_t size = shape[0] * shape[1] * (dtype == "F32" ? 4 : 2); file.bytes.size() != size) {
    refuse_placeholder(file.bytes);
    throw InputError(
        fmt::format("it has {} bytes, where {} x {} of {} are {}; is it cut short, or for another model?",
                    file.bytes.size(), shape[0], shape[1], dtype, size));
  }
  std::string name = file.name.substr(0, file.name.rfind('.'));
  name.erase(name.find(kBeforeSlot) + kBeforeSlot.size(), slot.slot.size() + 1);
  return {name, dtype, shape, file.bytes};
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
    if (entry.key().empty()) table.refuse("adapters in named slots");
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
  const size_t start = name.find(kBeforeSlot);
  if (start == std::string_view::npos) return "";
  name.remove_prefix(start + kBeforeSlot.size());
  return std::string(name.substr(0, name.find('.')));
}

NemoExport read_nemo_export(const ModelSpec& spec, const Json& index, std::span<const AdapterFile> files) {
  const std::vector<NemoSlot> slots = read_nemo_slots(index);
  const std::string dtype = dtype_of(index);
  NemoExport adapter;
  const NemoSlot* chosen = nullptr;
  for (const AdapterFile& file : files) {
    if (!is_nemo_tensor_file(file.name)) continue;
    const auto slot = std::ranges::find(slots, slot_of_file(file.name), &NemoSlot::slot);
    if (slot == slots.end() || (chosen != nullptr && chosen != &*slot))
      throw InputError(fmt::format("{} does not belong to this adapter", in_quotes(file.name)));
    chosen = &*slot;
    adapter.lora_rank = slot->lora_rank;
    adapter.tensors.push_back(
        within(in_quotes(file.name), [&] { return tensor_of(file, *slot, dtype, spec); }));
  }
  if (chosen == nullptr) throw InputError("none of the files that it lists is there");
  return adapter;
}

}  // namespace lorafleet::model
