// What a decode step must read and multiply at the least.
#pragma once

#include "bench/options.h"

namespace lorafleet::bench {

struct Work {
  double bytes = 0;
  double products = 0;
};

// Rows are taken to choose their experts evenly and independently. For one row that assumes nothing.
Work work_of_base(const Options& options, const Mix& mix);  // With its KV.
// Each adapter is read for just those experts that its own rows go to.
Work work_of_adapters(const Options& options, const Mix& mix);

}  // namespace lorafleet::bench
