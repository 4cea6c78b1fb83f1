// The JSON of calls and replies.
#pragma once

#include <string_view>

#include "sdk/adapter.h"

namespace lorafleet::sdk {

// Each gives nothing for a body of another shape.
std::optional<Adapter> read_adapter(std::string_view body);
std::optional<std::vector<Adapter>> read_adapters(std::string_view body);
std::optional<Restored> read_restored(std::string_view body);
std::optional<bool> read_deleted(std::string_view body);
std::optional<std::string> read_error_message(std::string_view body);

std::string write_change(const AdapterChange& change);
std::string write_merge(const std::string& replica, const std::optional<std::string>& stack);

}  // namespace lorafleet::sdk
