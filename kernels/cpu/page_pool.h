// The pool's memory, and where keys, values and adapter tiles lie in it.
#pragma once

#include <memory>
#include <span>

#include "kernels/backend.h"
#include "kernels/cpu/handles.h"
#include "kernels/extras.h"

namespace lorafleet::kernels::cpu {

// A KV page is [layer of the cache group][KV head][span]. A span holds 16 positions of one head: its keys as
// [head_dim][16], so that a query meets 16 keys in one vector, then its values as [16][head_dim]. With latent
// attention it is [16][kv_elements].
inline constexpr int kSpanTokens = kHalfLine;

class PagePool {
 public:
  PagePool(const BackendSetup& setup, int pages);

  int pages() const { return pages_; }
  std::byte* page_at(int page) const { return memory_.data() + page * setup_.pages.page_bytes(); }
  PoolView view() const { return pool_view(memory_.data(), setup_.pages); }

  // The span that holds `position`. `tables` are the slot's.
  std::byte* span_at(const int* tables, const model::CachePlace& cache, int kv_head, int position) const {
    const int page_tokens = setup_.pages.page_tokens;
    const size_t head = cache.layer * cache.heads.kv_heads + kv_head;
    const size_t span_bytes =
        setup_.pages.kv_element_bytes() * kSpanTokens * setup_.spec.kv_elements({1, cache.heads.head_dim});
    const size_t span = (head * page_tokens + (position & (page_tokens - 1))) / kSpanTokens;
    return page_at(tables[cache.group * table_pages_ + (position >> page_shift_)]) + span * span_bytes;
  }

  // One of a delta net's blocks: see model::StateLayout.
  float* state_block(const int* tables, const model::CachePlace& cache, int block) const {
    const auto per_page = static_cast<int>(setup_.pages.page_bytes() / sizeof(float) / state_.block_floats);
    const auto [index, within] = std::div(cache.layer * state_.blocks + block, per_page);
    return reinterpret_cast<float*>(page_at(tables[cache.group * table_pages_ + index])) +
           within * state_.block_floats;
  }

  std::unique_ptr<CpuResidentAdapter> place(const CpuPackedAdapter& packed, std::span<const int> pages) const;
  void copy(const PageCopy& copy) const;
  void poison() const;

 private:
  const BackendSetup& setup_;
  int pages_;
  int table_pages_;
  int page_shift_;
  model::StateLayout state_;
  Mapping memory_;
};

}  // namespace lorafleet::kernels::cpu
