// The members of a zip that is not compressed, in place. libarchive could only copy them.
#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string_view>

namespace lorafleet::model {

using ZipMembers = std::map<std::string_view, std::span<const std::byte>>;

ZipMembers read_stored_zip(std::span<const std::byte> file);  // Throws InputError.

}  // namespace lorafleet::model
