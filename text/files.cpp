// Looks for a file in memory, and then in the folder.
#include "text/files.h"

#include "base/error.h"
#include "base/strings/utf8.h"

namespace lorafleet::text {

bool Files::has(const std::string& name) const {
  if (const auto given = given_.find(name); given != given_.end()) return given->second.has_value();
  std::error_code ignored;
  return !folder_.empty() && std::filesystem::exists(folder_ / name, ignored);
}

std::string Files::place_of(const std::string& name) const {
  return given_.contains(name) ? name : (folder_ / name).string();
}

std::string Files::text(const std::string& name) const {
  const auto given = given_.find(name);
  if (given == given_.end() && !folder_.empty()) return read_text_file(folder_ / name);
  if (!has(name)) throw NotFoundError(name + " does not exist");
  require_utf8(*given->second, name);
  return *given->second;
}

JsonNode Files::json_if_present(const std::string& name) const {
  return has(name) ? json(name) : JsonNode::absent(place_of(name));
}

}  // namespace lorafleet::text
