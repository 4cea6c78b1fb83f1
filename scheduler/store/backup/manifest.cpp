// Writes and reads a backup's catalog.json.
#include "scheduler/store/backup/manifest.h"

#include <fmt/format.h>

#include <climits>
#include <nlohmann/json.hpp>
#include <set>

#include "base/json.h"
#include "scheduler/store/remarks.h"
#include "scheduler/store/versions.h"

namespace lorafleet::scheduler {
namespace {

using messages::CatalogEntry;
using nlohmann::json;

constexpr int kBackupVersion = 2;

int64_t count_at(const json& object, const char* key, uint64_t max = INT_MAX) {
  const json& value = object.at(key);
  if (!value.is_number_unsigned() || value.get<uint64_t>() > max)
    throw InputError(fmt::format("{} must be an integer from 0 to {}", key, max));
  return value.get<int64_t>();
}

messages::Remarks remarks_of(const json& version) {
  std::vector<messages::Label> labels;
  for (const auto& [key, value] : version.value("labels", std::map<std::string, std::string>()))
    labels.push_back({key, value});
  return revised({}, version.value("note", ""), labels);
}

CatalogEntry entry_of(const json& adapter, int format) {
  CatalogEntry entry{.name = adapter.at("name")};
  within(in_quotes(entry.name), [&] {
    entry.tenant = adapter.at("tenant");
    entry.active = count_at(adapter, "active_version");
    entry.canary = count_at(adapter, "canary_version");
    entry.canary_share = adapter.at("canary_share");
    entry.disabled = adapter.at("disabled");
    entry.last_issued = count_at(adapter, "last_issued");
    for (const json& version : adapter.at("versions").get_ref<const json::array_t&>()) {
      entry.versions.push_back({.number = static_cast<int>(count_at(version, "version")),
                                .digest = version.at("digest"),
                                .source = version.at("source"),
                                .created_s = count_at(version, "created", INT64_MAX),
                                .served = format > 1 && version.at("served"),
                                .replaced = format > 1 ? static_cast<int>(count_at(version, "replaced")) : 0,
                                .remarks = remarks_of(version)});
    }
    if (format == 1) guess_history(entry);
    check_entry(entry);
  });
  return entry;
}

std::string lines_of(const std::vector<CatalogEntry>& entries) {
  std::string adapters;
  for (const CatalogEntry& entry : entries) {
    json adapter = {{"tenant", entry.tenant},
                    {"name", entry.name},
                    {"active_version", entry.active},
                    {"canary_version", entry.canary},
                    {"canary_share", entry.canary_share},
                    {"disabled", entry.disabled},
                    {"last_issued", entry.last_issued},
                    {"versions", json::array()}};
    for (const messages::AdapterVersion& version : entry.versions) {
      adapter["versions"].push_back({{"version", version.number},
                                     {"digest", version.digest},
                                     {"source", version.source},
                                     {"created", version.created_s},
                                     {"served", version.served},
                                     {"replaced", version.replaced}});
      json& written = adapter["versions"].back();
      if (!version.remarks.note.empty()) written["note"] = version.remarks.note;
      for (const auto& [key, value] : version.remarks.labels) written["labels"][key] = value;
    }
    // A path need not be UTF-8.
    adapters +=
        (adapters.empty() ? "\n" : ",\n") + adapter.dump(-1, ' ', false, json::error_handler_t::replace);
  }
  return adapters;
}

}  // namespace

std::string write_manifest(const std::vector<CatalogEntry>& entries,
                           const std::vector<CatalogEntry>& deleted) {
  return fmt::format("{{\"lorafleet_backup\":{},\"adapters\":[{}\n],\"deleted\":[{}\n]}}\n", kBackupVersion,
                     lines_of(entries), lines_of(deleted));
}

Manifest read_manifest(std::string_view text) {
  return within(kManifestFile, [&] {
    try {
      const json document = json::parse(text);
      Manifest manifest{.format = static_cast<int>(count_at(document, "lorafleet_backup"))};
      if (manifest.format < 1 || manifest.format > kBackupVersion) {
        throw InputError(fmt::format("its format is {}, and this lorafleet reads up to {}", manifest.format,
                                     kBackupVersion));
      }
      std::set<std::string> names;
      const auto read_list = [&](const char* key, std::vector<CatalogEntry>& entries, bool with_versions) {
        for (const json& adapter : document.at(key).get_ref<const json::array_t&>()) {
          const CatalogEntry& entry = entries.emplace_back(entry_of(adapter, manifest.format));
          if (entry.versions.empty() == with_versions)
            throw InputError(in_quotes(full_name(entry)) +
                             (with_versions ? " has no version" : " is deleted, but has versions"));
          if (!names.insert(full_name(entry)).second)
            throw InputError(in_quotes(full_name(entry)) + " is there twice");
        }
      };
      read_list("adapters", manifest.entries, true);
      if (manifest.format > 1) read_list("deleted", manifest.deleted, false);
      return manifest;
    } catch (const json::exception& error) {
      throw InputError(fmt::format("{:.300}", error.what()));
    }
  });
}

}  // namespace lorafleet::scheduler
