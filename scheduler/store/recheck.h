// What a data folder's content is worth at a start.
#pragma once

#include <map>
#include <set>

#include "scheduler/store/content.h"
#include "scheduler/store/database.h"

namespace lorafleet::scheduler {

struct RecheckedContent {
  std::map<std::string, CheckedContent> servable;
  std::map<std::string, std::string> faults;  // Why the rest cannot be served, by digest.
};

// `named` holds the digests that a version has. Content that the catalog has no record of is set aside.
RecheckedContent recheck(Database& database, ContentFolder& content, Inspector& inspector,
                         const std::set<std::string>& named);

}  // namespace lorafleet::scheduler
