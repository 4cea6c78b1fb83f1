// Lays KV and adapters out in the pool. An adapter's table comes from a stream-ordered allocator, since
// cudaFree would wait for every stream.
#include "kernels/cuda/page_pool.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <vector>

#include "kernels/checks.h"
#include "kernels/cuda/lora/lora.h"
#include "kernels/work_list.h"

namespace lorafleet::kernels::cuda {
namespace {

class CudaResidentAdapter final : public TabledAdapter {
 public:
  CudaResidentAdapter(size_t bytes, cudaMemPool_t tables, cudaStream_t stream, int gpu)
      : stream_(stream), gpu_(gpu) {
    check(cudaMallocFromPoolAsync(&bytes_, bytes, tables, stream), "making an adapter's table");
    table = bytes_;
  }
  ~CudaResidentAdapter() override {
    cudaSetDevice(gpu_);
    cudaFreeAsync(bytes_, stream_);
  }

  std::byte* bytes() const { return static_cast<std::byte*>(bytes_); }

 private:
  void* bytes_ = nullptr;
  cudaStream_t stream_;
  int gpu_;
};

// It never gives memory back, which could stall the steps.
Owned<cudaMemPool_t, cudaMemPoolDestroy> make_table_pool(int gpu) {
  cudaMemPoolProps properties = {};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.location.id = gpu;
  cudaMemPool_t handle = nullptr;
  check(cudaMemPoolCreate(&handle, &properties), "making the pool of adapters' tables");
  Owned<cudaMemPool_t, cudaMemPoolDestroy> pool(handle);
  uint64_t keep = std::numeric_limits<uint64_t>::max();
  check(cudaMemPoolSetAttribute(handle, cudaMemPoolAttrReleaseThreshold, &keep),
        "making the pool of adapters' tables");
  return pool;
}

}  // namespace

PagePool::PagePool(const BackendSetup& setup, int pages)
    : setup_(setup), pages_(pages * setup.pages.page_bytes()), tables_(make_table_pool(setup.gpu)) {}

void PagePool::copy(const PageCopy& copy, cudaStream_t stream) const {
  const size_t bytes = setup_.pages.page_bytes();
  check(cudaMemcpyAsync(pages_.data() + copy.to * bytes, pages_.data() + copy.from * bytes, bytes,
                        cudaMemcpyDeviceToDevice, stream),
        "copying a page");
}

StateView PagePool::state_of(const model::CachePlace& cache) const {
  const model::StateLayout layout = state_layout(setup_.spec.delta);
  const auto page_floats = static_cast<int>(setup_.pages.page_bytes() / sizeof(float));
  return {.pool = reinterpret_cast<float*>(pages_.data()),
          .page_floats = page_floats,
          .blocks_per_page = page_floats / layout.block_floats,
          .first_block = cache.layer * layout.blocks,
          .layout = layout};
}

KvView PagePool::kv_of(const model::CachePlace& cache) const {
  const int layer = cache.layer;
  const model::ModelSpec& spec = setup_.spec;
  const size_t layer_elements = static_cast<size_t>(spec.kv_elements(cache.heads)) * setup_.pages.page_tokens;
  const size_t page_elements = setup_.pages.page_bytes() / setup_.pages.kv_element_bytes();
  invariant((layer + 1) * layer_elements <= page_elements, "a page holds every layer's keys and values");
  return {.layer = reinterpret_cast<std::byte*>(pages_.data()) +
                   layer * layer_elements * setup_.pages.kv_element_bytes(),
          .page_elements = static_cast<int64_t>(page_elements),
          .page_shift = std::countr_zero(static_cast<unsigned>(setup_.pages.page_tokens)),
          .heads = spec.heads,
          .kv_heads = cache.heads.kv_heads,
          .head_dim = cached_head_dim(spec, cache.heads),
          .in_fp8 = setup_.pages.kv_type == model::KvType::kFp8};
}

std::unique_ptr<ResidentAdapter> PagePool::place(const CudaPackedAdapter& packed,
                                                 std::span<const int> pages) {
  check_placement(setup_, packed.layout, packed.extras, pages, page_count());
  std::vector<TargetEntry> entries(table_entries(setup_.spec));
  const size_t entry_bytes = entries.size() * sizeof(TargetEntry);
  std::unique_ptr<CudaResidentAdapter> adapter;
  const auto allocate = [&] {
    adapter = std::make_unique<CudaResidentAdapter>(entry_bytes + pages.size_bytes(), tables_.get(),
                                                    copier_.stream(), setup_.gpu);
  };
  // When the allocator grows, it may wait for the device.
  setup_.parallel() ? setup_.collectives->between_launches(allocate) : allocate();
  for (const model::TargetTiles& tiles : packed.layout.targets) {
    const model::LoraTarget& target = tiles.target;
    entries.at(table_entry(setup_.spec.experts.count, target.layer, target.module, target.expert)) = {
        tiles.a_tile(0, 0), tiles.b_tile(0, 0), tiles.groups, target.scale};
    const int module = static_cast<int>(target.module);
    adapter->groups[module] = std::max(adapter->groups[module], tiles.groups);
  }
  adapter->extras = packed.extras;
  adapter->extras.pages = reinterpret_cast<const int*>(adapter->bytes() + entry_bytes);
  const std::scoped_lock lock(copier_mutex_);
  copier_.copy(adapter->bytes(), entries.data(), entry_bytes);
  copier_.copy(adapter->bytes() + entry_bytes, pages.data(), pages.size_bytes());

  const size_t page_bytes = setup_.pages.page_bytes();
  const std::span<const std::byte> tiles = std::as_bytes(std::span(packed.tiles));
  for (size_t done = 0; done < tiles.size(); done += page_bytes) {
    const size_t page = pages[done / page_bytes];
    copier_.copy(pages_.data() + page * page_bytes, &tiles[done], std::min(page_bytes, tiles.size() - done));
  }
  copier_.finish();
  return adapter;
}

}  // namespace lorafleet::kernels::cuda
