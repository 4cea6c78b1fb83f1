// Reference counts on adapter content.
#include "scheduler/router/adapter_refs.h"

namespace lorafleet::scheduler {

void AdapterRefs::apply(const StoreChange& change, Time now) {
  for (const StoredContent& stored : change.content) {
    Content& content = content_[stored.digest];
    if (stored.servable && !content.size) {
      content.size = stored.size;
      count_serving(stored.size, content.serving);
    }
    settle(stored.digest, content, now);
  }
  // References are added before any is removed, so that what stays in use is never retired.
  for (const messages::CatalogEntry& entry : change.names.added) count(entry, 1, now);
  for (const messages::CatalogEntry& entry : change.names.added) {
    messages::TenantName name{entry.tenant, entry.name};
    remove_name(name, now);
    names_.emplace(std::move(name), entry);
  }
  for (const std::string& name : change.names.removed) remove_name({.name = name}, now);
  for (const messages::TenantName& name : change.names.removed_private) remove_name(name, now);
}

void AdapterRefs::count(const messages::CatalogEntry& entry, int sign, Time now) {
  for (const messages::AdapterVersion& version : entry.versions) {
    Content& content = content_.at(version.digest);
    const bool serves = !entry.disabled && (version.number == entry.active || version.number == entry.canary);
    content.versions += sign;
    if (serves) content.serving += sign;
    if (serves && content.size) count_serving(*content.size, sign);
    if (serves || content.versions == 0) content.retire_when_idle = content.serving == 0;
    settle(version.digest, content, now);
  }
}

void AdapterRefs::count_serving(const AdapterSize& size, int64_t versions) {
  serving_versions_ += versions;
  serving_tiles_ += versions * size.tiles;
  for (const auto& [split, tiles] : size.split_tiles) serving_split_tiles_[split] += versions * tiles;
}

void AdapterRefs::remove_name(const messages::TenantName& name, Time now) {
  if (const auto node = names_.extract(name)) count(node.mapped(), -1, now);
}

void AdapterRefs::settle(const std::string& digest, Content& content, Time now) {
  if (content.holders == 0 && std::exchange(content.retire_when_idle, false)) retired_.push_back(digest);
  if (content.holders == 0 && content.versions == 0) {
    unused_since_[digest] = now;
  } else {
    unused_since_.erase(digest);
  }
}

messages::CatalogChange AdapterRefs::snapshot() const {
  messages::CatalogChange change{.whole = true};
  change.added.reserve(names_.size());
  for (const auto& [name, entry] : names_) change.added.push_back(entry);
  return change;
}

std::optional<AdapterSize> AdapterRefs::size_of(const std::string& digest) const {
  const auto found = content_.find(digest);
  return found == content_.end() ? std::nullopt : found->second.size;
}

std::optional<std::string> AdapterRefs::digest_of(const std::string& name) const {
  const size_t at = name.find('@');
  const auto found = names_.find({.name = name.substr(0, at)});
  if (found == names_.end() || found->second.disabled) return std::nullopt;
  const messages::CatalogEntry& entry = found->second;
  const auto* version =
      at == std::string::npos ? find_version(entry, entry.active) : find_version(entry, name.substr(at + 1));
  return version != nullptr && size_of(version->digest) ? std::optional(version->digest) : std::nullopt;
}

std::optional<AdapterSize> AdapterRefs::mean_size() const {
  if (serving_versions_ == 0) return std::nullopt;
  const auto mean_of = [&](int64_t tiles) {
    return std::max(1, static_cast<int>(tiles / serving_versions_));
  };
  AdapterSize mean{.tiles = mean_of(serving_tiles_)};
  for (const auto& [split, tiles] : serving_split_tiles_) mean.split_tiles.push_back({split, mean_of(tiles)});
  return mean;
}

void AdapterRefs::hold(const std::string& digest) {
  ++content_.at(digest).holders;
  unused_since_.erase(digest);
}

void AdapterRefs::release(const std::string& digest, Time now) {
  Content& content = content_.at(digest);
  --content.holders;
  if (content.versions == 0) content.retire_when_idle = true;
  settle(digest, content, now);
}

std::vector<std::string> AdapterRefs::take_expired(Time now, const Pinned& pinned) {
  std::vector<std::string> expired;
  for (const auto& [digest, since] : unused_since_) {
    if (now - since >= kGrace && !(pinned && pinned(digest))) expired.push_back(digest);
  }
  for (const std::string& digest : expired) {
    unused_since_.erase(digest);
    content_.erase(digest);
  }
  return expired;
}

}  // namespace lorafleet::scheduler
