// The rules for a version's note and labels, and the words for a change in the log.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "messages/catalog.h"

namespace lorafleet::scheduler {

// A label with an empty value is removed. Throws InputError for what is too long, or is not text.
messages::Remarks revised(messages::Remarks remarks, const std::optional<std::string>& note,
                          const std::vector<messages::Label>& labels);

// Such as "added version 3, activated version 3". Empty if nothing differs.
std::string describe_change(const messages::CatalogEntry& before, const messages::CatalogEntry& after);

}  // namespace lorafleet::scheduler
