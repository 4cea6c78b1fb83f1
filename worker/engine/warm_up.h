// Runs each kind of step on a GPU before any request does, so that its kernels are loaded, its graphs are
// recorded, and a launch that cannot work fails the start.
#pragma once

#include <functional>

#include "adapter/lower/lower.h"
#include "kernels/backend.h"
#include "worker/model/decoder.h"

namespace lorafleet::worker {

// For one rank. All ranks must run it at the same time.
class WarmUp {
 public:
  enum class Steps : uint8_t {
    kAll,
    kRecorded,  // Only those that record the graphs for the base and for plain adapters.
  };

  // `spec` is the whole model's.
  WarmUp(const model::ModelSpec& spec, const kernels::BackendSetup& setup);

  // The pool that all its steps need, which is the same on every rank. In a smaller one it uses no adapter.
  int pages() const { return 1 + adapter_pages_; }
  void run(kernels::Backend& backend, Decoder& decoder, int pool_pages, Steps steps,
           const std::function<void()>& after_step) const;

 private:
  kernels::BackendSetup setup_;
  std::vector<float> zeros_;
  model::LoweredAdapter plain_;
  model::LoweredAdapter
      widest_;  // It reaches every operation, so its steps launch all the kernels for extras.
  int adapter_pages_ = 0;
};

}  // namespace lorafleet::worker
