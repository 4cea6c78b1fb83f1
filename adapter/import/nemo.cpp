// Cuts each of NeMo's adapters into modules, and joins those again where the family stores them as one.
#include "adapter/import/nemo.h"

#include <fmt/format.h>

#include <algorithm>

#include "adapter/import/nemo_export.h"
#include "adapter/import/to_peft.h"
#include "model/family.h"

namespace lorafleet::model {
namespace {

struct AdapterKind {
  std::string_view name;  // Within a layer.
  Linear linear;
  std::optional<Module> module;  // For a canonical one; the others cover all of `linear`.
};

constexpr std::array<AdapterKind, 9> kKinds = {{
    {"self_attention.adapter_layer.lora_kqv_adapter", Linear::kQkv},
    {"self_attention.adapter_layer.lora_dense_attention_adapter", Linear::kOutput},
    {"mlp.adapter_layer.lora_hto4h_adapter", Linear::kGateUp},
    {"mlp.adapter_layer.lora_4htoh_adapter", Linear::kDown},
    {"self_attention.adapter_layer.lora_unfused_kqv_adapter.q_adapter", Linear::kQkv, Module::kQuery},
    {"self_attention.adapter_layer.lora_unfused_kqv_adapter.k_adapter", Linear::kQkv, Module::kKey},
    {"self_attention.adapter_layer.lora_unfused_kqv_adapter.v_adapter", Linear::kQkv, Module::kValue},
    {"mlp.adapter_layer.lora_unfused_hto4h_adapter.gate_adapter", Linear::kGateUp, Module::kGate},
    {"mlp.adapter_layer.lora_unfused_hto4h_adapter.up_adapter", Linear::kGateUp, Module::kUp},
}};

constexpr std::string_view kIn = ".linear_in.weight";
constexpr std::string_view kOut = ".linear_out.weight";

// Stored as [lora_rank, in] and [out, lora_rank], or both the other way round.
enum class Orientation : uint8_t { kPlain, kTransposed };

std::string name_in(int layer, const AdapterKind& kind, std::string_view matrix) {
  return fmt::format("layers.{}.{}{}", layer, kind.name, matrix);
}

// Drops what NeMo's versions and precisions put before "layers.".
std::string_view without_prefix(std::string_view name) {
  for (size_t size = 0; size != name.size();) {
    size = name.size();
    for (const std::string_view part : {"model.", "module.", "language_model.", "encoder.", "decoder."}) {
      if (name.starts_with(part)) name.remove_prefix(part.size());
    }
  }
  return name;
}

class NemoReader {
 public:
  NemoReader(const ModelSpec& spec, const NemoConfig& config, QkvLayout layout, Orientation orientation,
             std::span<const StoredTensor> tensors, Buffers& buffers)
      : spec_(spec),
        config_(config),
        layout_(layout),
        orientation_(orientation),
        lora_rank_(config.lora_rank ? *config.lora_rank : rank_of(tensors)),
        translation_(lora_rank_, config.alpha.value_or(lora_rank_) / lora_rank_, buffers) {
    for (const StoredTensor& tensor : tensors) {
      if (!unused_.emplace(without_prefix(tensor.name), &tensor).second)
        throw InputError(fmt::format("tensor {} names the same matrix as another", in_quotes(tensor.name)));
    }
  }

  SavedAdapter read() {
    if (spec_.experts.count > 0 || spec_.latent.used())
      throw InputError(
          fmt::format("NeMo's adapters are not supported on a {} model; export it for PEFT", spec_.family));
    for (const AdapterKind* kind : kinds_in_use()) {
      std::optional<LoraMatrices> shared;
      for (int layer = 0; layer < spec_.layer_count(); ++layer) {
        if (config_.layers.empty() || config_.layers.contains(layer))
          cut(layer, *kind, take(layer, *kind, shared));
      }
    }
    if (!unused_.empty()) {
      throw InputError(
          fmt::format("tensor {} is no LoRA matrix that the config selects in this model of {} layers",
                      in_quotes(unused_.begin()->second->name), spec_.layer_count()));
    }
    for (const StoredLinear& linear : stored_linears(spec_)) add_linear(linear);
    return translation_.finish("", config_.warnings);
  }

 private:
  static int rank_of(std::span<const StoredTensor> tensors) {
    for (const StoredTensor& tensor : tensors) {
      if (tensor.name.ends_with(kIn) && tensor.shape.size() == 2 && tensor.shape[0] > 0 &&
          tensor.shape[0] <= kMaxNemoRank)
        return static_cast<int>(tensor.shape[0]);
    }
    throw InputError("it holds no LoRA tensors");
  }

  bool has_tensors(Linear linear, bool is_canonical) const {
    return std::ranges::any_of(kKinds, [&](const AdapterKind& kind) {
      return kind.linear == linear && kind.module.has_value() == is_canonical &&
             std::ranges::any_of(
                 unused_, [&](const auto& entry) { return entry.first.find(kind.name) != entry.first.npos; });
    });
  }

  std::vector<const AdapterKind*> kinds_in_use() const {
    std::vector<const AdapterKind*> kinds;
    for (const AdapterKind& kind : kKinds) {
      const bool has_canonical = has_tensors(kind.linear, true);
      const bool is_target = config_.targets ? config_.targets->contains(kind.linear)
                                             : has_canonical || has_tensors(kind.linear, false);
      const bool is_canonical = (kind.linear == Linear::kQkv || kind.linear == Linear::kGateUp) &&
                                config_.is_canonical.value_or(has_canonical);
      if (is_target && kind.module.has_value() == is_canonical) kinds.push_back(&kind);
      if (is_target && is_canonical && kind.module == Module::kGate && !spec_.gated_mlp)
        throw InputError("it adapts a gate, which this model lacks; was the adapter trained on another?");
    }
    return kinds;
  }

  std::span<const Module> modules_in(const AdapterKind& kind) const {
    return kind.module ? std::span(&*kind.module, 1) : modules_of(spec_, kind.linear);
  }

  TensorView take_matrix(const std::string& name, int64_t rows, int64_t cols) {
    const auto found = unused_.extract(name);
    if (found.empty()) {
      throw InputError(
          fmt::format("tensor {} is missing; was the adapter trained on a model of fewer than {} layers?",
                      in_quotes(name), spec_.layer_count()));
    }
    const StoredTensor& tensor = *found.mapped();
    return orientation_ == Orientation::kPlain ? tensor.view({rows, cols})
                                               : tensor.view({cols, rows}).transposed();
  }

  // Tied layers all compute with the first one's matrices, which are kept in `shared`.
  LoraMatrices take(int layer, const AdapterKind& kind, std::optional<LoraMatrices>& shared) {
    const std::string in_name = name_in(layer, kind, kIn);
    if (shared && !unused_.contains(in_name)) return *shared;
    int64_t out = 0;
    for (const Module module : modules_in(kind)) out += shape_of(spec_, module).out;
    const LoraMatrices lora{take_matrix(in_name, lora_rank_, shape_of(spec_, modules_in(kind).front()).in),
                            take_matrix(name_in(layer, kind, kOut), out, lora_rank_)};
    if (shared && !(same_values(shared->a, lora.a) && same_values(shared->b, lora.b)))
      throw InputError(fmt::format("weight_tying is set, but layer {} has matrices of its own", layer));
    if (config_.is_tied) shared = lora;
    return lora;
  }

  // A module's rows of B lie in equal runs, one in each group.
  void cut(int layer, const AdapterKind& kind, const LoraMatrices& lora) {
    const bool is_grouped = kind.linear == Linear::kQkv && !kind.module && layout_ == QkvLayout::kGrouped;
    const int groups = is_grouped ? spec_.kv_heads : 1;
    int64_t row = 0;
    for (int group = 0; group < groups; ++group) {
      for (const Module module : modules_in(kind)) {
        Piece& piece = pieces_[{layer, module}];
        const int64_t rows = shape_of(spec_, module).out / groups;
        piece.a = lora.a;
        piece.has_own_a = kind.module.has_value();
        piece.runs.push_back(lora.b.slice({row, rows}, {0, lora_rank_}));
        row += rows;
      }
    }
  }

  TensorView stacked(std::span<const TensorView> runs) {
    return runs.size() == 1 ? runs.front() : translation_.join(runs, Translation::Join::kRows);
  }

  void add_linear(const StoredLinear& linear) {
    const auto first = pieces_.find({linear.layer, linear.parts.front().module});
    if (first == pieces_.end()) return;
    std::vector<TensorView> a;
    std::vector<TensorView> b;
    for (const StoredLinear::Part& part : linear.parts) {
      const Piece& piece = pieces_.at({linear.layer, part.module});
      if (a.empty() || piece.has_own_a) a.push_back(piece.a);
      b.insert(b.end(), piece.runs.begin(), piece.runs.end());
    }
    // Separate LoRAs on the parts of a fused layer are one of their joint rank.
    translation_.add_linear(
        linear.path,
        {stacked(a), a.size() > 1 ? translation_.join(b, Translation::Join::kDiagonal) : stacked(b)});
  }

  struct Piece {
    TensorView a;
    bool has_own_a = false;
    std::vector<TensorView> runs;  // Of B's rows.
  };

  const ModelSpec& spec_;
  const NemoConfig& config_;
  QkvLayout layout_;
  Orientation orientation_;
  int lora_rank_;
  Translation translation_;
  std::map<std::string_view, const StoredTensor*> unused_;  // By the name from "layers." on.
  std::map<std::pair<int, Module>, Piece> pieces_;
};

}  // namespace

SavedAdapter translate_nemo(const ModelSpec& spec, const NemoConfig& config, QkvLayout layout,
                            std::span<const StoredTensor> tensors, Buffers& buffers) {
  return NemoReader(spec, config, layout, Orientation::kPlain, tensors, buffers).read();
}

SavedAdapter translate_nemo_export(const ModelSpec& spec, const Json& index, QkvLayout layout,
                                   std::span<const AdapterFile> files, Buffers& buffers) {
  const NemoExport adapter = read_nemo_export(spec, index, files);
  const NemoConfig config{.lora_rank = adapter.lora_rank,
                          .warnings = {"NeMo's older export holds no alpha, so its scale is taken for 1"}};
  return NemoReader(spec, config, layout, Orientation::kTransposed, adapter.tensors, buffers).read();
}

}  // namespace lorafleet::model
