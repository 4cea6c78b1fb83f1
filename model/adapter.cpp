// Sets an adapter's config against its tensors. They must name the same modules: where they differ, PEFT
// would drop a tensor or keep an untrained one, with at most a warning.
#include "model/adapter.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cctype>
#include <map>

#include "model/peft/features.h"
#include "model/peft/targeting.h"
#include "model/peft/tensor_name.h"
#include "model/saved_adapter.h"

namespace lorafleet::model {
namespace {

struct StoredLora {
  std::vector<std::string> paths;  // See ModulePaths.
  const StoredTensor* a = nullptr;
  const StoredTensor* b = nullptr;
};

// Whether any weight is not zero. Throws InputError if one is not finite.
bool check_weights(const TensorView& matrix, const std::string& name) {
  std::vector<float> row(matrix.cols);
  uint32_t largest = 0;  // Magnitudes order as their bits do, with infinity and NaN on top.
  for (int64_t i = 0; i < matrix.rows; ++i) {
    matrix.read_row(i, row.data(), DType::kFloat32);
    for (const float value : row) largest = std::max(largest, std::bit_cast<uint32_t>(value) & 0x7fffffff);
  }
  if (largest >= 0x7f800000) {
    throw InputError(
        fmt::format("tensor {} holds a weight that is not finite (NaN or infinity)", in_quotes(name)));
  }
  return largest != 0;
}

// The model's own name within an id, a path of either kind, or a snapshot's path in Hugging Face's cache.
std::string short_name_of(std::string name) {
  for (char& c : name) c = c == '\\' ? '/' : static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  if (const size_t snapshots = name.find("/snapshots/"); snapshots != std::string::npos) {
    name.resize(snapshots);
    if (const size_t dashes = name.rfind("--"); dashes != std::string::npos) name.erase(0, dashes + 2);
  }
  while (name.ends_with('/')) name.pop_back();
  return name.substr(name.rfind('/') + 1);
}

class AdapterReader {
 public:
  AdapterReader(const ModelSpec& spec, const Json& config, const AdapterBase& base)
      : spec_(spec),
        config_(config),
        base_(base),
        family_(family_named(spec.family)),
        linears_(stored_linears(spec)),
        adapter_{.vocab = spec.vocab, .warnings = check_features(config, spec)},
        targeting_(config, family_) {
    for (const StoredLinear& linear : linears_) loras_[linear.path].paths = {linear.path};
    // Targets come in this order, in which the head ends layer 0.
    std::ranges::stable_sort(linears_, {}, &StoredLinear::layer);
    refuse_embedding_targets();
  }

  Adapter read(const std::vector<StoredTensor>& tensors) {
    for (const StoredTensor& tensor : tensors) file_under_its_module(tensor);
    for (const StoredLinear& linear : linears_) add_targets(linear, loras_.at(linear.path));
    if (adapter_.targets.empty()) {
      throw InputError(
          "the adapter would change nothing: it has no LoRA tensors, and target_modules selects no linear "
          "layer");
    }
    add_warnings();
    return std::move(adapter_);
  }

 private:
  std::string embedding_path() const { return body_path(*family_.names, family_.names->token_embedding); }

  void refuse_embedding_targets() const {
    for (const std::string_view name : {family_.names->token_embedding, family_.names->position_embedding}) {
      if (name.empty() || !targeting_.selects_embedding(body_path(*family_.names, name))) continue;
      throw InputError(
          fmt::format("LoRA on an embedding is not supported yet, and target_modules selects {}", name));
    }
    const StoredLinear& head = *std::ranges::find_if(linears_, &StoredLinear::is_head);
    if (config_.flag("ensure_weight_tying") && spec_.tied_head && targeting_.selects(head, {&head.path, 1})) {
      throw InputError(
          "LoRA on an embedding is not supported yet, and ensure_weight_tying extends lm_head's to it");
    }
  }

  void file_under_its_module(const StoredTensor& tensor) {
    const TensorName name = parse_tensor_name(tensor.name);
    if (name.role == TensorRole::kBaseWeight) return check_is_copy_of_base(tensor, name.path);
    const auto found = loras_.find(name.path);
    if (found == loras_.end()) {
      throw InputError(fmt::format(
          "tensor {} matches no module of this {} model of {} layers; was the adapter trained on another?",
          in_quotes(tensor.name), spec_.family, spec_.layers));
    }
    StoredLora& lora = found->second;
    const StoredTensor*& place = name.role == TensorRole::kLoraA ? lora.a : lora.b;
    if (place != nullptr) {
      throw InputError(fmt::format("tensors {} and {} name the same matrix", in_quotes(place->name),
                                   in_quotes(tensor.name)));
    }
    place = &tensor;
    if (name.trained_path != lora.paths.back()) lora.paths.push_back(name.trained_path);
  }

  void check_is_copy_of_base(const StoredTensor& tensor, const std::string& path) const {
    const bool is_head = path == kHeadName;
    if (!is_head && path != embedding_path()) {
      throw InputError(
          fmt::format("tensor {} is not a LoRA matrix, and replacing the base's weights (modules_to_save) is "
                      "not supported yet",
                      in_quotes(tensor.name)));
    }
    if (tensor.shape.size() == 2 && tensor.shape[0] != spec_.vocab && tensor.shape[1] == spec_.hidden) {
      throw InputError(fmt::format(
          "a resized vocabulary is not supported yet: tensor {} has {} tokens, and the base model {}",
          in_quotes(tensor.name), tensor.shape[0], spec_.vocab));
    }
    const TensorView saved = tensor.view({spec_.vocab, spec_.hidden});
    const Checkpoint* base = base_.weights ? base_.weights() : nullptr;
    if (base && same_values(saved, is_head ? base->weight(0, Module::kHead) : base->token_embedding()))
      return;
    throw InputError(
        fmt::format("replacing the base's {} is not supported yet, and tensor {} does so; if it is a mere "
                    "copy, save the adapter with save_embedding_layers=False",
                    is_head ? "head" : "embedding", in_quotes(tensor.name)));
  }

  // Whether the module has a LoRA, on which the config and the tensors must agree.
  bool has_lora(const StoredLinear& linear, const StoredLora& lora) const {
    const bool selected = targeting_.selects(linear, lora.paths);
    const StoredTensor* any = lora.a != nullptr ? lora.a : lora.b;
    if (!selected && any != nullptr) {
      throw InputError(
          fmt::format("tensor {} is for a module that the config does not select (see target_modules, "
                      "exclude_modules and layers_to_transform)",
                      in_quotes(any->name)));
    }
    if (selected && (lora.a == nullptr || lora.b == nullptr)) {
      throw InputError(fmt::format("target_modules selects {}, but the tensor {} for it is missing",
                                   linear.path, lora.a == nullptr ? "lora_A" : "lora_B"));
    }
    return selected;
  }

  void add_targets(const StoredLinear& linear, const StoredLora& lora) {
    if (!has_lora(linear, lora)) return;
    const int lora_rank = targeting_.lora_rank(lora.paths);
    if (lora.a->shape.size() == 2 && lora.a->shape[0] != lora_rank && lora.a->shape[1] == linear.in) {
      throw InputError(
          fmt::format("tensor {} has the wrong shape: rank {}, where the config's r and rank_pattern give {}",
                      in_quotes(lora.a->name), lora.a->shape[0], lora_rank));
    }
    const TensorView a = lora.a->view({lora_rank, linear.in});
    const TensorView b = lora.b->view({linear.out, lora_rank});
    const float scale = targeting_.scale(lora.paths, lora_rank);
    const bool a_is_set = check_weights(a, lora.a->name);
    const bool b_is_set = check_weights(b, lora.b->name);
    has_effect_ |= a_is_set && b_is_set && scale != 0;
    for (const auto& [module, out] : linear.parts) {
      adapter_.targets.push_back({linear.layer, module, lora_rank, scale});
      adapter_.matrices.push_back({a, b.slice(out, {0, lora_rank})});
    }
  }

  void add_warnings() {
    std::vector<std::string>& warnings = adapter_.warnings;
    if (!has_effect_)
      warnings.emplace_back("the adapter equals the base model: its weights or its lora_alpha are zero");
    std::vector<std::string> paths;
    for (const auto& [path, lora] : loras_) paths.insert(paths.end(), lora.paths.begin(), lora.paths.end());
    if (const auto unused = targeting_.targets().names_without(paths); !unused.empty()) {
      warnings.push_back(
          fmt::format("target_modules has {} entries that name no linear layer of this model, such as {}",
                      unused.size(), in_quotes(unused.front())));
    }
    const auto wrapped =
        std::ranges::find_if(loras_, [](const auto& entry) { return entry.second.paths.size() > 1; });
    if (wrapped != loras_.end()) {
      warnings.push_back(fmt::format("the tensors were saved from a wrapped model: {} is taken for {}",
                                     in_quotes(wrapped->second.paths.back()), wrapped->first));
    }
  }

  const ModelSpec& spec_;
  const Json& config_;
  const AdapterBase& base_;
  const Family& family_;
  std::vector<StoredLinear> linears_;
  Adapter adapter_;
  Targeting targeting_;
  std::map<std::string, StoredLora> loras_;  // By path, one a linear layer.
  bool has_effect_ = false;
};

}  // namespace

Adapter read_adapter(const ModelSpec& spec, std::span<const AdapterFile> files, const AdapterBase& base) {
  const SavedAdapter saved = open_saved_adapter(spec, files);
  AdapterReader reader = within(saved.config_file, [&] { return AdapterReader(spec, saved.config, base); });
  Adapter adapter = within(saved.weights_file, [&] { return reader.read(saved.tensors); });
  adapter.storage = saved.storage;
  adapter.warnings.insert(adapter.warnings.end(), saved.warnings.begin(), saved.warnings.end());

  const std::string trained_on = saved.config.text("base_model_name_or_path").value_or("");
  if (!base.name.empty() && !trained_on.empty() && short_name_of(trained_on) != short_name_of(base.name)) {
    adapter.warnings.push_back(fmt::format("the adapter was trained on {}, and the base model is {}",
                                           in_quotes(trained_on), in_quotes(base.name)));
  }
  return adapter;
}

}  // namespace lorafleet::model
