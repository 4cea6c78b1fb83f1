// What adding versions, or restoring a backup, would make of the catalog's names. Nothing is written here.
#pragma once

#include <vector>

#include "scheduler/store/database.h"
#include "scheduler/store/intake.h"

namespace lorafleet::scheduler {

struct CatalogPlan {
  std::vector<messages::CatalogEntry> entries;  // Each replaces its name's.
  std::vector<messages::CatalogEntry> deleted;  // Names that only keep their version numbers.
  messages::CallReply reply;
};

// Throws InputError for a change that is refused.
CatalogPlan plan_change(const Database& database, const Prepared& prepared, int keep_versions);

}  // namespace lorafleet::scheduler
