// Turns an adapter that has been read into what a back end copies to its pool.
#include "worker/packer.h"

#include "model/lowering.h"

namespace lorafleet::worker {
namespace {

model::BaseWeights weights_of(const model::Checkpoint& base) {
  return {.weight = [&](int layer, model::Module module) { return base.weight(layer, module); },
          .bias = [&](int layer, model::Module module) { return base.bias(layer, module); },
          .embedding =
              [&](model::Embedding embedding) {
                return embedding == model::Embedding::kTokens ? base.token_embedding()
                                                              : base.position_embedding();
              }};
}

}  // namespace

Packing pack(kernels::Backend& backend, const kernels::BackendSetup& setup, const model::Adapter& adapter,
             const model::Checkpoint* base) {
  const model::LoweredAdapter lowered =
      lower(setup.spec, adapter, base ? weights_of(*base) : model::BaseWeights{}, setup.pages.dtype);
  // DoRA's gain reads whole matrices of the mapped files.
  if (base && lowered.arrays.reach != model::Reach::kNone) base->release_pages();
  return {backend.pack_adapter(lowered.layout, lowered.matrices, lowered.arrays), lowered.layout.tiles};
}

}  // namespace lorafleet::worker
