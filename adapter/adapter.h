// Reads an adapter: every config key and every tensor is computed as its trainer would, or refused by name.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "model/checkpoint.h"
#include "model/pages.h"

namespace lorafleet::model {

struct AdapterFile {
  std::string name;  // Within the adapter's folder.
  std::span<const std::byte> bytes;
};

// The adapter's identity: 64 hex digits of SHA-256 over each file's name, size and bytes.
std::string digest_of(std::span<const AdapterFile> files);

struct LoraMatrices {
  TensorView a;  // [lora_rank, in]
  TensorView b;  // [out, lora_rank]
};

// Rows that replace those of some tokens in an embedding or a head.
struct TokenRows {
  std::vector<int> tokens;  // Distinct. Empty if there are none.
  TensorView rows;          // [tokens, hidden]
};

// What an adapter does to a module besides adding scale × B A. With W and the bias as replaced here,
//   y = gain × (W x + scale × B (A x)) + scale × lora_bias + bias,
// where gain is magnitude over the norm of each row of W + scale × B A, or 1 without a magnitude.
struct ModuleChange {
  int layer = 0;
  Module module = Module::kQuery;
  std::optional<TensorView> weight;     // [out, in]
  TokenRows rows;                       // The head only; they replace rows of `weight` or of the base's.
  std::optional<TensorView> bias;       // [1, out], where the base has one.
  std::optional<TensorView> lora_bias;  // [1, out], on a module that has a LoRA.
  std::optional<TensorView> magnitude;  // [1, out], likewise.
};

// Replacements, each [1, size].
struct NormChange {
  int layer = 0;
  NormSite site = NormSite::kAttention;
  std::optional<TensorView> weight;
  std::optional<TensorView> bias;
};

// Entry t becomes gain × (table[t] + scale × B A[:, t]), with `table` and then `rows` in place of the base's.
// The gain is magnitude over the norm of each column of the changed table, or 1 without a magnitude.
struct EmbeddingChange {
  std::optional<TensorView> table;   // [entries, hidden]
  TokenRows rows;                    // Never together with `lora`.
  std::optional<LoraMatrices> lora;  // A is [lora_rank, entries], and B [hidden, lora_rank].
  float scale = 0;
  std::optional<TensorView> magnitude;  // [1, hidden]

  bool empty() const { return !table && rows.tokens.empty() && !lora; }
};

// Views point into the files' bytes or `storage`. A LoRA on a fused tensor becomes one target a module, each
// with the same A. A tie is resolved: the embedding and the head each state their own change.
struct Adapter {
  std::vector<LoraTarget> targets;     // Sorted by LoraTarget::place. May be empty.
  std::vector<LoraMatrices> matrices;  // One a target.
  std::vector<ModuleChange> modules;   // Sorted likewise; only those with a change.
  std::vector<NormChange> norms;
  EmbeddingChange tokens;
  EmbeddingChange positions;
  // The head's outputs and the token embedding's entries. If it is not the base's, both are replaced.
  int vocab = 0;
  // Why it can be neither stacked nor given a strength, such as "it uses DoRA". Empty if it can.
  std::string runs_alone;
  std::vector<std::string> warnings;
  std::shared_ptr<const void> storage;

  TaskSpec task;
  std::optional<TensorView> classifier;  // [classes, hidden]
  std::shared_ptr<const Adapter> tower;  // Its LoRAs on VisionSpec::tower; or null.
  std::string why_no_images;             // If it changes the tower in a way that is not computed.
};

// What an adapter is checked against.
struct AdapterBase {
  std::string name;  // The folder or id being served. If given, an adapter that names another is warned of.
  // Called only for an adapter that holds whole tensors: mere copies of the base's are dropped. If it is
  // unset or gives null, as with dummy weights, every tensor is kept.
  std::function<const Checkpoint*()> weights;
  int max_extra_vocab = 0;
  // If set, it is called instead where WeightPart::kEnds will do, which may spare a download.
  std::function<const Checkpoint*()> ends;
};

// Throws InputError with the reason for a refusal. Weights that are not finite are one.
Adapter read_adapter(const ModelSpec& spec, std::span<const AdapterFile> files, const AdapterBase& base);

}  // namespace lorafleet::model
