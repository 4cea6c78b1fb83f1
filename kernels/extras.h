// Reads adapters' extras (adapter/lower/extras.h) in the pool, a chunk of eight columns at a time. Both back
// ends run this same code, the CUDA one on the device.
#pragma once

#include <cstddef>
#include <cstdint>

#include "adapter/lower/extras.h"
#include "kernels/random.h"
#include "model/pages.h"

namespace lorafleet::kernels {

using model::kChunkCols;
using Chunk = float[kChunkCols];

struct PoolView {
  const std::byte* data = nullptr;
  int tiles_per_page = 0;
  int element_shift = 0;  // An element has 2^element_shift bytes.
};

inline PoolView pool_view(const void* data, const model::PageLayout& layout) {
  return {static_cast<const std::byte*>(data), layout.tiles_per_page, size_of(layout.dtype) == 4 ? 2 : 1};
}

// One adapter with extras, on one segment.
struct ExtrasTerm {
  const int* pages = nullptr;  // All of the adapter's.
  int first_tile = 0;          // Of the extras.
  float strength = 0;
};

// A row's terms. An adapter that is not additive is the only one.
struct TermRange {
  int first = 0;
  int count = 0;
};

class ExtrasReader {
 public:
  LORAFLEET_HOST_DEVICE ExtrasReader(const PoolView& pool, const ExtrasTerm& term)
      : pool_(pool), term_(term) {}

  LORAFLEET_HOST_DEVICE float strength() const { return term_.strength; }
  LORAFLEET_HOST_DEVICE const model::SiteEntry& entry(int site) const {
    return *at<model::SiteEntry>(0, site);
  }

  // What follows the value is contiguous only to the end of its tile, and so of its chunk.
  template <class T>
  LORAFLEET_HOST_DEVICE const T* at(model::ArrayStart array, int64_t index) const {
    static_assert(model::kTileElements == 1 << 11);
    const int tile_shift = 11 + pool_.element_shift;
    const int64_t byte = (array << pool_.element_shift) + index * static_cast<int64_t>(sizeof(T));
    const auto tile = static_cast<unsigned>(term_.first_tile + (byte >> tile_shift));
    const auto per_page = static_cast<unsigned>(pool_.tiles_per_page);
    const int64_t place = int64_t{term_.pages[tile / per_page]} * per_page + tile % per_page;
    return reinterpret_cast<const T*>(pool_.data + (place << tile_shift) + (byte & ((1 << tile_shift) - 1)));
  }

  // In a table of `cols` columns.
  template <class Element>
  LORAFLEET_HOST_DEVICE const Element* cell(model::ArrayStart table, int cols, int row, int col) const {
    return at<Element>(table, row * model::whole_chunks(cols) + col);
  }

  // Which of the base's rows the entry's row replaces.
  LORAFLEET_HOST_DEVICE int id_of(const model::SiteEntry& entry, int row) const {
    return entry.ids == 0 ? row : *at<int>(entry.ids, row);
  }

  // The first of the entry's rows that replaces `id` or a later one; row_count if none does.
  LORAFLEET_HOST_DEVICE int first_row_from(const model::SiteEntry& entry, int id) const {
    if (entry.ids == 0) return id < entry.row_count ? id : entry.row_count;
    int low = 0;
    for (int high = entry.row_count; low < high;) {
      const int middle = (low + high) / 2;
      if (id_of(entry, middle) < id) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }

 private:
  PoolView pool_;
  ExtrasTerm term_;
};

// What one row's adapters do. `col` is a multiple of 8.
class RowExtras {
 public:
  RowExtras() = default;
  LORAFLEET_HOST_DEVICE RowExtras(const PoolView& pool, const ExtrasTerm* terms, TermRange range)
      : pool_(pool), terms_(terms + range.first), count_(range.count) {}

  LORAFLEET_HOST_DEVICE bool any() const { return count_ > 0; }
  LORAFLEET_HOST_DEVICE ExtrasReader extras(int term) const { return {pool_, terms_[term]}; }

  // A module's W x becomes gain × W x + shift. False if that changes nothing.
  LORAFLEET_HOST_DEVICE bool gain_and_shift(int site, int col, Chunk& gain, Chunk& shift) const {
    for (int i = 0; i < kChunkCols; ++i) gain[i] = 1, shift[i] = 0;
    bool changes = false;
    for (int term = 0; term < count_; ++term) {
      const ExtrasReader own = extras(term);
      const model::SiteEntry& entry = own.entry(site);
      if (col >= entry.size) continue;
      if (entry.gain != 0) multiply(gain, own.at<float>(entry.gain, col));
      if (entry.shift != 0) add(shift, own.strength(), own.at<float>(entry.shift, col));
      changes = changes || entry.gain != 0 || entry.shift != 0;
    }
    return changes;
  }

  // `values` come in as the base's entry `id`, or as anything if it has none.
  template <class Element>
  LORAFLEET_HOST_DEVICE void change_embedding(model::Embedding embedding, int id, int col,
                                              Chunk& values) const {
    for (int term = 0; term < count_; ++term) {
      const ExtrasReader own = extras(term);
      const model::SiteEntry& entry = own.entry(model::site_of(embedding));
      const int row = own.first_row_from(entry, id);
      if (row < entry.row_count && own.id_of(entry, row) == id) {
        const auto* replacement = own.cell<Element>(entry.rows, entry.size, row, col);
        for (int i = 0; i < kChunkCols; ++i) values[i] = static_cast<float>(replacement[i]);
      }
      for (int lora_rank = 0; lora_rank < entry.lora_rank; ++lora_rank) {
        const auto a = static_cast<float>(*own.cell<Element>(entry.a, entry.lora_rank, id, lora_rank));
        add(values, own.strength() * entry.scale * a, own.cell<Element>(entry.b, entry.size, lora_rank, col));
      }
      if (entry.gain != 0) multiply(values, own.at<float>(entry.gain, col));
    }
  }

  LORAFLEET_HOST_DEVICE bool replaces_norm(int site) const { return any() && extras(0).entry(site).size > 0; }

  // A chunk of the norm's vector: the adapter's, or else `base`'s.
  LORAFLEET_HOST_DEVICE const float* norm_weight(int site, const float* base, int col) const {
    const model::ArrayStart own = any() ? extras(0).entry(site).gain : 0;
    return own != 0 ? extras(0).at<float>(own, col) : base + col;
  }
  LORAFLEET_HOST_DEVICE const float* norm_bias(int site, const float* base, int col) const {
    const model::ArrayStart own = any() ? extras(0).entry(site).shift : 0;
    return own != 0 ? extras(0).at<float>(own, col) : base + col;
  }

 private:
  LORAFLEET_HOST_DEVICE static void multiply(Chunk& values, const float* factors) {
    for (int i = 0; i < kChunkCols; ++i) values[i] *= factors[i];
  }

  template <class Element>
  LORAFLEET_HOST_DEVICE static void add(Chunk& sums, float factor, const Element* values) {
    for (int i = 0; i < kChunkCols; ++i) sums[i] += factor * static_cast<float>(values[i]);
  }

  PoolView pool_;
  const ExtrasTerm* terms_ = nullptr;
  int count_ = 0;
};

// A ExtrasWork's lists, wherever the back end keeps them.
struct ExtrasView {
  PoolView pool;
  const ExtrasTerm* terms = nullptr;
  const TermRange* rows = nullptr;

  LORAFLEET_HOST_DEVICE RowExtras of(int row) const { return {pool, terms, rows[row]}; }
};

// Rows of one segment whose adapters have extras.
inline constexpr int kExtrasUnitRows = 32;
struct ExtrasUnit {
  int first_row = 0;
  int rows = 0;
};

}  // namespace lorafleet::kernels
