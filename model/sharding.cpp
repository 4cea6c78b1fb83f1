// Column, QKV, row and vocabulary sharding.
#include "model/sharding.h"

#include <fmt/format.h>

#include "config/error.h"

namespace lorafleet::model {
namespace {

void check_divides(const ModelSpec& spec, int tp_ranks) {
  const auto refuse = [&](int count, std::string_view what) {
    throw InputError(fmt::format("the model's {} {} do not divide over {} ranks", count, what, tp_ranks));
  };
  if (spec.heads % tp_ranks != 0) refuse(spec.heads, "attention heads");
  if (spec.kv_heads % tp_ranks != 0 && tp_ranks % spec.kv_heads != 0) refuse(spec.kv_heads, "KV heads");
  if (spec.intermediate % tp_ranks != 0) refuse(spec.intermediate, "MLP features");
}

// Where `size` does not divide, as a vocabulary may not, parts differ by at most one.
Range part_of(int64_t size, TpRank tp_rank) {
  const int64_t begin = size * tp_rank.index / tp_rank.count;
  return {begin, size * (tp_rank.index + 1) / tp_rank.count - begin};
}

// With more ranks than KV heads, each rank holds a copy of the one head that its query heads read.
Range kv_part_of(const ModelSpec& spec, TpRank tp_rank) {
  const int64_t width = int64_t{spec.kv_heads} * spec.head_dim;
  if (tp_rank.count <= spec.kv_heads) return part_of(width, tp_rank);
  return part_of(width, {tp_rank.index / (tp_rank.count / spec.kv_heads), spec.kv_heads});
}

}  // namespace

Slice slice_of(const ModelSpec& spec, Module module, TpRank tp_rank) {
  invariant(tp_rank.index >= 0 && tp_rank.index < tp_rank.count, "a rank lies within its group");
  check_divides(spec, tp_rank.count);
  const auto [in, out] = shape_of(spec, module);
  if (module == Module::kKey || module == Module::kValue) return {kv_part_of(spec, tp_rank), {0, in}};
  if (module == Module::kOutput || module == Module::kDown) return {{0, out}, part_of(in, tp_rank)};
  return {part_of(out, tp_rank), {0, in}};
}

}  // namespace lorafleet::model
