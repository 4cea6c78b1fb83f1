// The rules for one name and its versions. All throw InputError for what they forbid.
#pragma once

#include <string_view>

#include "messages/catalog.h"

namespace lorafleet::scheduler {

void check_name(const std::string& name);
void check_tenant(const std::string& tenant);  // It may be empty.

// TENANT:NAME, or a shared name alone. For logs and operators.
std::string full_name(const messages::CatalogEntry& entry);

// Numbers the version. Over `keep`, it drops the oldest of those that never served, and then of the others.
void add_version(messages::CatalogEntry& entry, messages::AdapterVersion version, bool activate, int keep);
// It may leave none.
void remove_version(messages::CatalogEntry& entry, std::string_view digits);
void apply_change(messages::CatalogEntry& entry, const messages::ChangeAdapter& change);

// For an entry that was stored without `served` and `replaced`: the versions up to the active one are taken
// to have served in turn.
void guess_history(messages::CatalogEntry& entry);

// For an entry that was read from a backup. One with no versions is a deleted name.
void check_entry(const messages::CatalogEntry& entry);
// Whether requests would see the same versions and settings.
bool serves_alike(const messages::CatalogEntry& one, const messages::CatalogEntry& other);

}  // namespace lorafleet::scheduler
