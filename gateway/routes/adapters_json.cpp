// Describes names and their versions.
#include "gateway/routes/adapters_json.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "gateway/api/json_text.h"

namespace lorafleet::gateway {
namespace {

std::string number_or_null(int number) { return number == 0 ? "null" : std::to_string(number); }

std::string members_of(const NamedVersion& named, const Residency& residency) {
  const messages::AdapterVersion& version = named.version;
  const messages::ContentSummary& summary = version.summary;
  std::string labels;
  for (const auto& [key, value] : version.remarks.labels)
    append_item(labels, json_string(key) + ":" + json_string(value));
  return fmt::format(
      R"("version":{},"digest":"{}","created":{},"source":{},"bytes":{},"ranks":[{}],"targets":{},)"
      R"("vocab_size":{},"own_tokenizer":{},"runs_alone":{},"warnings":{},"resident":{},"error":{},"served":{},)"
      R"("replaced":{},"note":{},"labels":{{{}}},"task":"{}")",
      version.number, version.digest, version.created_s,
      json_string(source_of(named, residency.is_for_operator())), summary.bytes,
      fmt::join(summary.ranks, ","), json_strings(summary.targets), summary.vocab,
      !summary.text_digest.empty(), text_or_null(summary.runs_alone), json_strings(summary.warnings),
      residency.json_of(version.digest), text_or_null(summary.error), version.served,
      number_or_null(version.replaced), text_or_null(version.remarks.note), labels,
      summary.task.kind == model::TaskKind::kClassify ? "classify"
      : summary.task.kind == model::TaskKind::kEmbed  ? "embed"
                                                      : "generate");
}

}  // namespace

std::string text_or_null(const std::string& text) { return text.empty() ? "null" : json_string(text); }

Residency::Residency(const std::optional<messages::ClusterStatus>& status) : told_(true) {
  if (!status) return;
  for (const messages::ReplicaStatus& replica : status->replicas) {
    const std::string id = json_string(replica.id);
    for (const std::string& digest : replica.resident_digests) append_item(replicas_[digest], id);
  }
}

std::string Residency::json_of(const std::string& digest) const {
  if (!told_) return "null";
  const auto found = replicas_.find(digest);
  return found == replicas_.end() ? "[]" : "[" + found->second + "]";
}

const messages::AdapterVersion& default_version(const messages::CatalogEntry& entry) {
  const messages::AdapterVersion* active = find_version(entry, entry.active);
  return active != nullptr ? *active : entry.versions.back();
}

std::string adapter_json(const NamedVersion& shown, const Residency& residency,
                         const std::vector<std::string>& added) {
  const messages::CatalogEntry& entry = shown.entry;
  std::string versions;
  for (const messages::AdapterVersion& version : entry.versions)
    append_item(versions, "{" + members_of({entry, version}, residency) + "}");
  return fmt::format(
      R"({{"object":"adapter","name":{},"tenant":{},"active_version":{},"canary_version":{},"canary_share":{},)"
      R"("disabled":{},{},"versions":[{}]{}}})",
      json_string(entry.name), text_or_null(entry.tenant), number_or_null(entry.active),
      number_or_null(entry.canary), entry.canary_share, entry.disabled, members_of(shown, residency),
      versions, added.empty() ? "" : R"(,"added":)" + json_strings(added));
}

std::string source_of(const NamedVersion& named, bool for_operator) {
  const bool is_shown = for_operator || !named.entry.tenant.empty() || named.version.source == "upload";
  return is_shown ? named.version.source : named.entry.name;
}

}  // namespace lorafleet::gateway
