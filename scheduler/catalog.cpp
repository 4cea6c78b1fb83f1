// Reference counts on adapter content.
#include "scheduler/catalog.h"

namespace lorafleet::scheduler {

void Catalog::apply(const StoreChange& change, Time now) {
  for (const StoredContent& stored : change.content) {
    content_.try_emplace(stored.digest, Content{.size = stored.size, .released = now});
  }
  for (const messages::CatalogEntry& entry : change.names.added) {
    hold(entry.digest);
    remove_name(entry.name, now);
    names_.emplace(entry.name, entry);
  }
  for (const std::string& name : change.names.removed) remove_name(name, now);
}

void Catalog::remove_name(const std::string& name, Time now) {
  if (const auto node = names_.extract(name)) release(node.mapped().digest, now);
}

messages::CatalogChange Catalog::snapshot() const {
  messages::CatalogChange change{.whole = true};
  for (const auto& [name, entry] : names_) change.added.push_back(entry);
  return change;
}

std::optional<AdapterSize> Catalog::size_of(const std::string& digest) const {
  const auto found = content_.find(digest);
  return found == content_.end() ? std::nullopt : std::optional(found->second.size);
}

std::optional<std::string> Catalog::digest_of(const std::string& name) const {
  const auto found = names_.find(name.substr(0, name.find('@')));
  if (found == names_.end()) return std::nullopt;
  const messages::CatalogEntry& entry = found->second;
  if (name != entry.name && name != entry.name + "@" + std::to_string(entry.version)) return std::nullopt;
  return entry.digest;
}

std::optional<AdapterSize> Catalog::mean_size() const {
  if (names_.empty()) return std::nullopt;
  int64_t tiles = 0;
  for (const auto& [name, entry] : names_) tiles += content_.at(entry.digest).size.tiles;
  return AdapterSize{.tiles = static_cast<int>(tiles / std::ssize(names_))};
}

void Catalog::hold(const std::string& digest) { ++content_.at(digest).holders; }

void Catalog::release(const std::string& digest, Time now) {
  Content& content = content_.at(digest);
  if (--content.holders > 0) return;
  content.released = now;
  retired_.push_back(digest);
}

std::vector<std::string> Catalog::take_expired(Time now) {
  std::vector<std::string> expired;
  std::erase_if(content_, [&](const auto& entry) {
    if (entry.second.holders > 0 || now - entry.second.released < kGrace) return false;
    expired.push_back(entry.first);
    return true;
  });
  return expired;
}

}  // namespace lorafleet::scheduler
