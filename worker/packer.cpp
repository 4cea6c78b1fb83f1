// Turns an adapter that has been read into what a back end copies to its pool.
#include "worker/packer.h"

#include "model/lowering.h"

namespace lorafleet::worker {

Packing pack(kernels::Backend& backend, const kernels::BackendSetup& setup, const model::Adapter& adapter,
             const model::Checkpoint* /*base*/) {
  const model::AdapterLayout layout = layout_of(setup.spec, adapter);
  return {backend.pack_adapter(layout, adapter.matrices), layout.tiles};
}

}  // namespace lorafleet::worker
