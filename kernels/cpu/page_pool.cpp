// Maps the pool, and copies adapters into it.
#include "kernels/cpu/page_pool.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "kernels/checks.h"

namespace lorafleet::kernels::cpu {
namespace {

// Attention reads values in whole lines, so it may read this far past the last page.
constexpr size_t kSlackBytes = kLineCols * sizeof(float);

}  // namespace

PagePool::PagePool(const BackendSetup& setup, int pages)
    : setup_(setup),
      pages_(pages),
      table_pages_(setup.table_pages()),
      page_shift_(std::countr_zero(static_cast<unsigned>(setup.pages.page_tokens))),
      state_(state_layout(setup.spec.delta)),
      memory_(pages * setup.pages.page_bytes() + kSlackBytes, PageSize::kHuge) {
  const model::CacheLayout cache = cache_layout(setup.spec);
  const size_t bytes =
      setup.pages.kv_element_bytes() * cache.layers_per_page * cache.layer_elements * setup.pages.page_tokens;
  invariant(bytes > 0 && bytes <= setup.pages.page_bytes(), "a page holds its keys and values");
}

std::unique_ptr<CpuResidentAdapter> PagePool::place(const CpuPackedAdapter& packed,
                                                    std::span<const int> pages) const {
  const model::PageLayout& layout = setup_.pages;
  check_placement(setup_, packed.layout, packed.extras, pages, pages_);
  auto resident = std::make_unique<CpuResidentAdapter>();
  resident->targets = packed.layout.targets;
  const auto of_expert = [](const model::TargetTiles& tiles) { return is_expert(tiles.target.module); };
  if (std::ranges::any_of(resident->targets, of_expert)) resident->experts = setup_.spec.experts.count;
  resident->table.assign(
      static_cast<size_t>(setup_.spec.layer_count()) * model::entries_per_layer(resident->experts), -1);
  for (int place = 0; place < std::ssize(resident->targets); ++place) {
    const model::LoraTarget& target = resident->targets[place].target;
    resident->table.at(table_entry(resident->experts, target.layer, target.module, target.expert)) = place;
  }
  resident->pages.assign(pages.begin(), pages.end());
  resident->extras = packed.extras;
  resident->extras.pages = resident->pages.data();
  resident->tiles.reserve(packed.layout.tiles);
  for (int tile = 0; tile < packed.layout.tiles; ++tile) {
    const int page = pages[tile / layout.tiles_per_page];
    std::byte* place = page_at(page) + tile % layout.tiles_per_page * layout.tile_bytes();
    std::memcpy(place, packed.tiles.data() + tile * layout.tile_bytes(), layout.tile_bytes());
    resident->tiles.push_back(place);
  }
  return resident;
}

void PagePool::copy(const PageCopy& copy) const {
  std::copy_n(page_at(copy.from), setup_.pages.page_bytes(), page_at(copy.to));
}

void PagePool::poison() const { memory_.poison(); }

}  // namespace lorafleet::kernels::cpu
