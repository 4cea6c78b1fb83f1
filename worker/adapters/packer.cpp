// Settles an adapter once, and then packs each rank's slice of it.
#include "worker/adapters/packer.h"

#include "adapter/lower/lower.h"
#include "worker/engine/pooling.h"

namespace lorafleet::worker {
namespace {

model::PristineWeights weights_of(const model::Checkpoint& base) {
  return {.weight = [&](int layer, model::Module module) { return base.weight(layer, module); },
          .bias = [&](int layer, model::Module module) { return base.bias(layer, module); },
          .embedding =
              [&](model::Embedding embedding) {
                return embedding == model::Embedding::kTokens ? base.token_embedding()
                                                              : base.position_embedding();
              }};
}

}  // namespace

Packing pack(RankDevices& shards, const model::Adapter& adapter, const model::Checkpoint* base) {
  const model::SettledAdapter settled =
      settle(shards.spec(), adapter, base ? weights_of(*base) : model::PristineWeights{});
  // DoRA's gain reads whole matrices of the mapped files.
  if (base && !adapter.runs_alone.empty()) base->release_pages();
  Packing packing{.tiles = tiles_of(shards.spec(), adapter, shards.split())};
  packing.slices.resize(shards.count());
  std::atomic<uint64_t> bytes = 0;
  shards.for_each([&](int index, Shard& shard) {
    const model::LoweredAdapter lowered =
        lower(shards.spec(), settled, shard.setup.pages.dtype, shard.setup.tp_rank);
    packing.slices[index] = shard.backend->pack_adapter(lowered.layout, lowered.matrices, lowered.extras);
    bytes += lowered.layout.tiles * shard.setup.pages.tile_bytes();
  });
  packing.host.why_no_images = adapter.why_no_images;
  if (adapter.classifier) {
    packing.host.classifier = head_of(*adapter.classifier);
    bytes += packing.host.classifier->size() * sizeof(float);
  }
  if (adapter.tower && shards.tower() != nullptr) {
    packing.host.tower = shards.tower()->pack(*adapter.tower);
    bytes += packing.host.tower->pages * shards.tower()->page_bytes();
  }
  packing.bytes = bytes;
  return packing;
}

}  // namespace lorafleet::worker
