// What every role reports of its own process.
#pragma once

#include "monitoring/exposition.h"

namespace lorafleet::monitoring {

// CPU time, memory and open files, under the names that Prometheus's own client libraries use.
void add_process(Exposition& out);

}  // namespace lorafleet::monitoring
