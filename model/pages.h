// Where KV blocks and adapter tiles lie in the page pool. Pure, so that scheduler and worker agree.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <tuple>
#include <vector>

#include "model/sharding.h"
#include "model/spec.h"

namespace lorafleet::model {

// A tile holds one group of 8 LoRA ranks × 256 columns (A's inputs, or B's outputs), padded with zeros.
// The order of its elements is the back end's.
inline constexpr int kTileRanks = 8;
inline constexpr int kTileCols = 256;
inline constexpr int kTileElements = kTileRanks * kTileCols;

constexpr int groups_of(int lora_rank) { return (lora_rank + kTileRanks - 1) / kTileRanks; }
constexpr int strips_of(int64_t cols) { return static_cast<int>((cols + kTileCols - 1) / kTileCols); }

// How keys and values are stored. FP8 is E4M3 with no scale, so magnitudes above 448 become 448.
enum class KvType : uint8_t { kModel, kFp8 };

// A page holds either `page_tokens` positions of KV for the layers of one cache group, or `tiles_per_page`
// tiles of one adapter, or a part of one request's state.
struct PageLayout {
  DType dtype = DType::kFloat32;
  int page_tokens = 0;  // A power of two, 16 or more.
  int tiles_per_page = 0;
  int cache_groups = 1;  // A slot has a page table for each: see model/cache.h.
  int state_pages = 0;   // What a request's delta nets take.
  KvType kv_type = KvType::kModel;

  constexpr size_t kv_element_bytes() const { return kv_type == KvType::kFp8 ? 1 : size_of(dtype); }
  constexpr int kv_groups() const { return cache_groups - (state_pages > 0 ? 1 : 0); }
  constexpr size_t tile_bytes() const { return kTileElements * size_of(dtype); }
  constexpr size_t page_bytes() const { return tile_bytes() * tiles_per_page; }
};

// By default a page has 16 tokens, doubled until it is at least 64 KiB. Throws InputError for a bad request.
PageLayout page_layout(const ModelSpec& spec, DType dtype, int tp_ranks, std::optional<int> page_tokens = {},
                       KvType kv_type = KvType::kModel);

// One changed module: y += scale × B (A x).
struct LoraTarget {
  int layer = 0;
  Module module = Module::kQuery;
  int lora_rank = 0;
  float scale = 0;
  int expert = 0;  // 0 unless the module is an expert's.

  std::tuple<int, int, int> place() const { return {layer, place_of(module), expert}; }
};

// A resident adapter's table has an entry for each module of each layer, and for each expert's.
constexpr int entries_per_layer(int experts) { return kModulesOutsideExperts + kModulesPerExpert * experts; }

// The modules of a linear layer are neighbours.
constexpr int table_entry(int experts, int layer, Module module, int expert = 0) {
  return layer * entries_per_layer(experts) + place_of(module) + kModulesPerExpert * expert;
}

// An adapter's tiles are numbered from 0, target after target: all of A, then all of B. Tile t lies in the
// adapter's page t / tiles_per_page, at place t % tiles_per_page.
struct TargetTiles {
  LoraTarget target;
  int groups = 0;
  int a_strips = 0;
  int b_strips = 0;
  int first = 0;

  constexpr int a_tile(int group, int strip) const { return first + strip * groups + group; }
  constexpr int b_tile(int group, int strip) const { return first + (a_strips + strip) * groups + group; }
};

struct AdapterLayout {
  std::vector<TargetTiles> targets;  // In the order given.
  int tiles = 0;
  int max_groups = 0;

  int pages(const PageLayout& layout) const {
    return (tiles + layout.tiles_per_page - 1) / layout.tiles_per_page;
  }
};

AdapterLayout adapter_layout(const ModelSpec& spec, std::span<const LoraTarget> targets, TpRank tp_rank = {});

}  // namespace lorafleet::model
