// The one function that says which slice of a module a rank holds, and what follows from it.
#pragma once

#include <compare>

#include "model/spec.h"

namespace lorafleet::model {

struct TpRank {
  int index = 0;
  int count = 1;
  bool fully_sharded = false;  // Both matrices of a LoRA are split.
  bool whole_experts = false;  // A rank holds some experts whole, and not a slice of each.

  bool leads() const { return index == 0; }
  bool is_last() const { return index == count - 1; }
  // Whether the ranks must add up their shrinks before any can expand.
  bool sums_shrinks() const { return fully_sharded && count > 1; }
};

// How a replica shares the model among its ranks.
struct Split {
  int ranks = 1;
  bool fully_sharded = false;
  bool whole_experts = false;

  TpRank rank(int index) const { return {index, ranks, fully_sharded, whole_experts}; }
  auto operator<=>(const Split&) const = default;
};

constexpr Split split_of(TpRank tp_rank) {
  return {tp_rank.count, tp_rank.fully_sharded, tp_rank.whole_experts};
}

inline constexpr int kMaxTpRanks = 256;

// Of W [out, in]. A bias takes `out`.
struct Slice {
  Range out;
  Range in;
};

// `tp_rank` as the module's LoRAs see it. Those of experts, of replicated modules and of modules that read a
// latent are never fully sharded.
TpRank lora_sharding(const ModelSpec& spec, Module module, TpRank tp_rank);

Range experts_of(const ModelSpec& spec, TpRank tp_rank);  // Those of which it holds anything.

bool divides(const ModelSpec& spec, int tp_ranks);
// Throws InputError, naming what does not divide and the numbers of ranks that would do.
void check_divides(const ModelSpec& spec, int tp_ranks);

// Throws as check_divides does. The token embedding is sliced as the head is.
Slice slice_of(const ModelSpec& spec, Module module, TpRank tp_rank);
// Of a norm's weights. It is all of them, unless the norm spans heads.
Range slice_of(const ModelSpec& spec, NormSite site, TpRank tp_rank);

// A LoRA's A takes `in`, and its B `out`. That is W's slice, unless the LoRA is fully sharded: then the side
// on which W is whole, which always has ModelSpec::hidden columns, is cut down to the rank's lora_window.
// It is empty for an expert that the rank does not hold.
Slice lora_slice_of(const ModelSpec& spec, Module module, TpRank tp_rank, int expert = 0);

// It starts at a multiple of 32 columns, so it may be empty in a tiny model. Whole unless fully sharded.
Range lora_window(int hidden, TpRank tp_rank);

// A rank's tokens in a vocabulary of `vocab`. The borders are the base's, and the last rank takes any more.
Range vocab_slice(int base_vocab, int vocab, TpRank tp_rank);

// The model as one rank computes it, with its share of the heads and the MLP. The vocabulary stays whole.
ModelSpec rank_spec(const ModelSpec& spec, TpRank tp_rank);

// What the rank holds of a module of `own`, which is its rank_spec.
ModuleShape rank_shape_of(const ModelSpec& own, Module module, TpRank tp_rank);
// The same for each part of a linear layer's matrix: its modules, expert by expert if they are experts'.
std::vector<ModuleShape> rank_parts_of(const ModelSpec& own, Linear linear, TpRank tp_rank);

}  // namespace lorafleet::model
