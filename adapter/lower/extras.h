// An adapter's extras: all that it holds besides LoRA on linear layers. They follow its LoRA tiles in its
// pages, in the same order on every back end, and begin with a directory of one SiteEntry a site.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "model/spec.h"

namespace lorafleet::model {

enum class Embedding : uint8_t { kTokens, kPositions };

// A site is a module that is no expert's, a norm or an embedding. The modules of a linear layer are
// neighbours.
inline constexpr int kModuleSiteCount = kModulesOutsideExperts;
inline constexpr int kSitesPerLayer = kModuleSiteCount + kNormSiteCount + 2;

constexpr int site_of(int layer, Module module) { return layer * kSitesPerLayer + place_of(module); }
constexpr int site_of(int layer, NormSite norm) {
  return layer * kSitesPerLayer + kModuleSiteCount + static_cast<int>(norm);
}
constexpr int site_of(Embedding embedding) {
  return kModuleSiteCount + kNormSiteCount + static_cast<int>(embedding);
}

// Vectors and the rows of tables are padded with zeros to whole chunks, and no chunk crosses a tile.
inline constexpr int kChunkCols = 8;
constexpr int64_t whole_chunks(int64_t cols) { return (cols + kChunkCols - 1) / kChunkCols * kChunkCols; }

// Where an array starts, in elements of the model's type from the directory's start; 0 if there is none.
using ArrayStart = int64_t;

// A module:      W x, with `rows` in place of W's, becomes gain × that + strength × shift.
// An embedding:  entry t, from `rows` if they have it, becomes gain × (that + strength × scale × a[t] b).
// A norm:        gain replaces its weight, and shift its bias.
struct SiteEntry {
  ArrayStart gain = 0;   // float32 [size]
  ArrayStart shift = 0;  // float32 [size]
  ArrayStart rows = 0;   // [row_count, a module's inputs or an embedding's size]
  ArrayStart ids = 0;    // int32 [row_count], ascending: which rows those are. Without it, the first ones.
  ArrayStart a = 0;      // [entries, lora_rank]
  ArrayStart b = 0;      // [lora_rank, size]
  int size = 0;
  int row_count = 0;
  int lora_rank = 0;
  float scale = 0;
};
static_assert(sizeof(SiteEntry) == 64, "no entry crosses a tile");

// How many of the operations must look at an adapter's extras. Each level includes the lower ones.
enum class Reach : uint8_t {
  kNone = 0,
  kEnds = 1,     // The embeddings and the head.
  kOutputs = 2,  // The gains and shifts of the layers' modules.
  kAll = 3,      // Their rows, and the norms.
};

struct AdapterExtras {
  std::vector<std::byte> bytes;  // Whole tiles: the last ones of the adapter's layout.
  Reach reach = Reach::kNone;
  int vocab = 0;  // The head's outputs, unless the reach is kNone.
};

}  // namespace lorafleet::model
