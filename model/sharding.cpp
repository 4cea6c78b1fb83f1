// Column, QKV, row and vocabulary sharding.
#include "model/sharding.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"

namespace lorafleet::model {
namespace {

// What every back end's kernels can start at.
constexpr int kWindowCols = 32;

struct Indivisible {
  int count = 0;
  std::string_view what;
};

std::optional<Indivisible> find_indivisible(const ModelSpec& spec, int tp_ranks) {
  if (spec.heads % tp_ranks != 0) return Indivisible{spec.heads, "attention heads"};
  for (const int kv_heads : {spec.kv_heads, spec.attention.wide_heads.kv_heads}) {
    if (kv_heads % tp_ranks != 0 && tp_ranks % kv_heads != 0) return Indivisible{kv_heads, "KV heads"};
  }
  if (spec.delta.key_heads % tp_ranks != 0)
    return Indivisible{spec.delta.key_heads, "key heads of a delta net"};
  if (spec.has_mlp() && spec.intermediate % tp_ranks != 0)
    return Indivisible{spec.intermediate, "MLP features"};
  if (spec.experts.intermediate % tp_ranks != 0)
    return Indivisible{spec.experts.intermediate, "features of an expert"};
  if (spec.experts.shared_intermediate % tp_ranks != 0)
    return Indivisible{spec.experts.shared_intermediate, "features of the shared expert"};
  if (tp_ranks > 1 && spec.vocab < tp_ranks) return Indivisible{spec.vocab, "tokens"};
  return std::nullopt;
}

// Where `size` does not divide, as a vocabulary may not, parts differ by at most one.
Range part_of(int64_t size, TpRank tp_rank) {
  const int64_t begin = size * tp_rank.index / tp_rank.count;
  return {begin, size * (tp_rank.index + 1) / tp_rank.count - begin};
}

Range between(int64_t begin, int64_t end, int64_t limit) {
  return {std::min(begin, limit), std::min(end, limit) - std::min(begin, limit)};
}

// With more ranks than KV heads, each rank holds a copy of the one head that its query heads read.
Range kv_part_of(int64_t width, int kv_heads, TpRank tp_rank) {
  if (tp_rank.count <= kv_heads) return part_of(width, tp_rank);
  return part_of(width, {tp_rank.index / (tp_rank.count / kv_heads), kv_heads});
}

}  // namespace

Range experts_of(const ModelSpec& spec, TpRank tp_rank) {
  return part_of(spec.experts.count, tp_rank.whole_experts ? tp_rank : TpRank{});
}

bool divides(const ModelSpec& spec, int tp_ranks) { return !find_indivisible(spec, tp_ranks); }

void check_divides(const ModelSpec& spec, int tp_ranks) {
  const std::optional<Indivisible> found = find_indivisible(spec, tp_ranks);
  if (!found) return;
  std::vector<int> fitting;
  for (int count = 1; count <= kMaxTpRanks; ++count) {
    if (divides(spec, count)) fitting.push_back(count);
  }
  throw InputError(fmt::format("the model's {} {} do not divide over {} ranks; --tp can be {}", found->count,
                               found->what, tp_ranks, fmt::join(fitting, ", ")));
}

Slice slice_of(const ModelSpec& spec, Module module, TpRank tp_rank) {
  invariant(tp_rank.index >= 0 && tp_rank.index < tp_rank.count, "a rank lies within its group");
  check_divides(spec, tp_rank.count);
  const auto [in, out] = shape_of(spec, module);
  if (is_expert(module) && tp_rank.whole_experts) return {{0, out}, {0, in}};
  switch (projection_of(module).sharding) {
    case Sharding::kInputs:
      return {{0, out}, part_of(in, tp_rank)};
    case Sharding::kKvHeads: {
      const bool is_wide = projection_of(module).out == Width::kWideKeys;
      return {kv_part_of(out, is_wide ? spec.attention.wide_heads.kv_heads : spec.kv_heads, tp_rank),
              {0, in}};
    }
    case Sharding::kOutputs:
      return {part_of(out, tp_rank), {0, in}};
    case Sharding::kWhole:
      break;
  }
  return {{0, out}, {0, in}};
}

Range slice_of(const ModelSpec& spec, NormSite site, TpRank tp_rank) {
  if (!spec.attention.norms_span_heads || (site != NormSite::kQuery && site != NormSite::kKey))
    return {0, norm_spec(spec, site).size};
  return slice_of(spec, site == NormSite::kQuery ? Module::kQuery : Module::kKey, tp_rank).out;
}

TpRank lora_sharding(const ModelSpec& spec, Module module, TpRank tp_rank) {
  const Projection& projection = projection_of(module);
  const bool reads_latent = projection.in == Width::kKvLatent ||
                            (projection.in == Width::kQueryInput && spec.latent.query_rank > 0);
  if (projection.per_expert || projection.sharding == Sharding::kWhole || reads_latent)
    tp_rank.fully_sharded = false;
  return tp_rank;
}

Slice lora_slice_of(const ModelSpec& spec, Module module, TpRank tp_rank, int expert) {
  if (const Range held = experts_of(spec, tp_rank);
      is_expert(module) && (expert < held.begin || expert >= held.begin + held.size))
    return {};
  Slice slice = slice_of(spec, module, tp_rank);
  if (lora_sharding(spec, module, tp_rank).fully_sharded)
    (is_row_parallel(module) ? slice.out : slice.in) = lora_window(spec.hidden, tp_rank);
  return slice;
}

Range lora_window(int hidden, TpRank tp_rank) {
  if (!tp_rank.fully_sharded) return {0, hidden};
  const Range part = part_of((hidden + kWindowCols - 1) / kWindowCols, tp_rank);
  return between(part.begin * kWindowCols, (part.begin + part.size) * kWindowCols, hidden);
}

Range vocab_slice(int base_vocab, int vocab, TpRank tp_rank) {
  const Range part = part_of(base_vocab, tp_rank);
  return between(part.begin, tp_rank.is_last() ? vocab : part.begin + part.size, vocab);
}

ModelSpec rank_spec(const ModelSpec& spec, TpRank tp_rank) {
  ModelSpec own = spec;
  check_divides(spec, tp_rank.count);
  own.heads /= tp_rank.count;
  for (int* kv_heads : {&own.kv_heads, &own.attention.wide_heads.kv_heads})
    *kv_heads = (*kv_heads + tp_rank.count - 1) / tp_rank.count;
  own.delta.key_heads /= tp_rank.count;
  own.delta.value_heads /= tp_rank.count;
  own.intermediate = static_cast<int>(slice_of(spec, Module::kUp, tp_rank).out.size);
  if (tp_rank.whole_experts) {
    own.experts.own = experts_of(spec, tp_rank);
  } else {
    own.experts.intermediate /= tp_rank.count;
  }
  own.experts.shared_intermediate /= tp_rank.count;
  return own;
}

ModuleShape rank_shape_of(const ModelSpec& own, Module module, TpRank tp_rank) {
  ModuleShape shape = shape_of(own, module);
  if (module == Module::kHead) shape.out = static_cast<int>(part_of(own.vocab, tp_rank).size);
  return shape;
}

std::vector<ModuleShape> rank_parts_of(const ModelSpec& own, Linear linear, TpRank tp_rank) {
  const std::span<const Module> modules = modules_of(own, linear);
  std::vector<ModuleShape> parts;
  for (int copy = 0; copy < copies_of(own, modules.front()); ++copy) {
    for (const Module module : modules) parts.push_back(rank_shape_of(own, module, tp_rank));
  }
  return parts;
}

}  // namespace lorafleet::model
