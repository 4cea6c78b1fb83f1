// Speaks down to the protocol version before this one.
#include "messages/versions.h"

#include "messages/frame.h"

namespace lorafleet::messages {
namespace {

static_assert(kProtocolVersion == 3, "say below what the version before lacks");

template <class... Kinds>
bool is_one_of(const Message& message) {
  return (std::holds_alternative<Kinds>(message) || ...);
}

}  // namespace

std::optional<Message> for_protocol(uint32_t protocol, Message message) {
  if (protocol >= kProtocolVersion) return message;
  if (is_one_of<PrepareConstraint, DropConstraint, SetDrained, GroupMessage>(message)) return std::nullopt;
  // Its gateway knows no tenants, and would take their names for shared ones.
  if (auto* change = std::get_if<CatalogChange>(&message))
    std::erase_if(change->added, [](const CatalogEntry& entry) { return !entry.tenant.empty(); });
  return message;
}

}  // namespace lorafleet::messages
