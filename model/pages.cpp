// Sizes pages, and numbers an adapter's tiles.
#include "model/pages.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <limits>

#include "base/error.h"
#include "model/cache.h"

namespace lorafleet::model {
namespace {

constexpr int kMinPageTokens = 16;
constexpr int kMaxPageTokens = 1 << 16;
constexpr uint64_t kMinDefaultPageBytes = 64 << 10;
constexpr uint64_t kMaxPageBytes = uint64_t{1} << 31;

int default_page_tokens(uint64_t token_bytes) {
  int tokens = kMinPageTokens;
  while (tokens * token_bytes < kMinDefaultPageBytes && tokens < kMaxPageTokens) tokens *= 2;
  return tokens;
}

}  // namespace

PageLayout page_layout(const ModelSpec& spec, DType dtype, int tp_ranks, std::optional<int> page_tokens,
                       KvType kv_type) {
  if (tp_ranks < 1) throw InputError(fmt::format("a replica needs at least one rank, not {}", tp_ranks));
  const ModelSpec own = rank_spec(spec, {0, tp_ranks});
  const CacheLayout cache = cache_layout(own);
  PageLayout layout{
      .dtype = dtype, .cache_groups = static_cast<int>(cache.windows.size()), .kv_type = kv_type};
  const uint64_t token_bytes = layout.kv_element_bytes() * cache.layer_elements * cache.layers_per_page;
  const int tokens = page_tokens.value_or(default_page_tokens(token_bytes));
  if (tokens < kMinPageTokens || tokens > kMaxPageTokens ||
      !std::has_single_bit(static_cast<unsigned>(tokens))) {
    throw InputError(fmt::format("the tokens in a page must be a power of two from {} to {}, not {}",
                                 kMinPageTokens, kMaxPageTokens, tokens));
  }
  const uint64_t kv_bytes = token_bytes * tokens;
  if (kv_bytes >= kMaxPageBytes) {
    throw InputError(
        fmt::format("a page of {} tokens would take {} bytes, and must be under 2 GiB", tokens, kv_bytes));
  }
  layout.page_tokens = tokens;
  const StateLayout state = state_layout(own.delta);
  const uint64_t block_bytes = state.block_floats * sizeof(float);
  layout.tiles_per_page =
      static_cast<int>((std::max(kv_bytes, block_bytes) + layout.tile_bytes() - 1) / layout.tile_bytes());
  if (!own.delta.used()) return layout;
  const uint64_t blocks = state.blocks * std::ranges::count(own.layers, Mixer::kDeltaNet, &LayerSpec::mixer);
  const uint64_t blocks_per_page = layout.page_bytes() / block_bytes;
  layout.state_pages = static_cast<int>((blocks + blocks_per_page - 1) / blocks_per_page);
  ++layout.cache_groups;
  return layout;
}

AdapterLayout adapter_layout(const ModelSpec& spec, std::span<const LoraTarget> targets, TpRank tp_rank) {
  // Half the range leaves room for rounding up to whole pages.
  constexpr int kMaxTiles = std::numeric_limits<int>::max() / 2;
  AdapterLayout layout;
  layout.targets.reserve(targets.size());
  for (const LoraTarget& target : targets) {
    const Slice slice = lora_slice_of(spec, target.module, tp_rank, target.expert);
    const TargetTiles tiles{target, groups_of(target.lora_rank), strips_of(slice.in.size),
                            strips_of(slice.out.size), layout.tiles};
    const int64_t end = tiles.first + int64_t{tiles.groups} * (tiles.a_strips + tiles.b_strips);
    if (end > kMaxTiles) throw InputError(fmt::format("the adapter needs more than {} tiles", kMaxTiles));
    layout.tiles = static_cast<int>(end);
    layout.max_groups = std::max(layout.max_groups, tiles.groups);
    layout.targets.push_back(tiles);
  }
  return layout;
}

}  // namespace lorafleet::model
