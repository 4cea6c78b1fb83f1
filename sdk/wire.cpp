// The JSON of the catalog, and of errors.
#include "sdk/wire.h"

#include "sdk/json.h"

namespace lorafleet::sdk {
namespace {

void take_version(const Json& object, const char* key, std::optional<int>& field) {
  if (const Json& value = object.at(key); !value.is_null()) field = value.get<int>();
}

AdapterVersion version_from(const Json& json) {
  AdapterVersion version{.version = json.at("version").get<int>(),
                         .digest = json.at("digest").get<std::string>()};
  take(json, "created", version.created_s);
  take(json, "source", version.source);
  take(json, "bytes", version.bytes);
  take(json, "ranks", version.ranks);
  take(json, "targets", version.targets);
  take(json, "vocab_size", version.vocab_size);
  take(json, "own_tokenizer", version.own_tokenizer);
  take(json, "runs_alone", version.runs_alone);
  take(json, "warnings", version.warnings);
  take(json, "resident", version.resident);
  take(json, "error", version.error);
  take(json, "served", version.served);
  take_version(json, "replaced", version.replaced);
  take(json, "note", version.note);
  take(json, "labels", version.labels);
  return version;
}

Adapter adapter_from(const Json& json) {
  Adapter adapter{
      .name = json.at("name").get<std::string>(), .shown = version_from(json), .json = text_of(json)};
  take_version(json, "active_version", adapter.active_version);
  take_version(json, "canary_version", adapter.canary_version);
  take(json, "canary_share", adapter.canary_share);
  take(json, "disabled", adapter.disabled);
  take(json, "tenant", adapter.tenant);
  take(json, "added", adapter.added);
  for (const Json& version : json.at("versions")) adapter.versions.push_back(version_from(version));
  return adapter;
}

}  // namespace

std::optional<Adapter> read_adapter(std::string_view body) { return read(body, adapter_from); }

std::optional<std::vector<Adapter>> read_adapters(std::string_view body) {
  return read(body, [](const Json& json) {
    std::vector<Adapter> adapters;
    for (const Json& entry : json.at("data")) adapters.push_back(adapter_from(entry));
    return adapters;
  });
}

std::optional<std::vector<LoggedChange>> read_changes(std::string_view body) {
  return read(body, [](const Json& json) {
    std::vector<LoggedChange> changes;
    for (const Json& row : json.at("data")) {
      LoggedChange& change =
          changes.emplace_back(LoggedChange{.id = row.at("id").get<int64_t>(), .json = text_of(row)});
      take(row, "created", change.created_s);
      take(row, "tenant", change.tenant);
      take(row, "adapter", change.adapter);
      take(row, "by", change.by);
      take(row, "change", change.change);
    }
    return changes;
  });
}

std::optional<Restored> read_restored(std::string_view body) {
  return read(body, [](const Json& json) {
    Restored restored{.json = text_of(json)};
    json.at("restored").get_to(restored.restored);
    json.at("unchanged").get_to(restored.unchanged);
    take(json, "left_out", restored.left_out);
    return restored;
  });
}

std::optional<bool> read_deleted(std::string_view body) {
  return read(body, [](const Json& json) { return json.at("deleted").get<bool>(); });
}

std::optional<std::string> read_error_message(std::string_view body) {
  return read(body, [](const Json& json) { return json.at("error").at("message").get<std::string>(); });
}

std::string write_change(const AdapterChange& change) {
  Json json = Json::object();
  if (change.active_version) json["active_version"] = *change.active_version;
  if (change.canary_version) json["canary_version"] = *change.canary_version;
  if (change.end_canary) json["canary_version"] = nullptr;
  if (change.canary_share) json["canary_share"] = *change.canary_share;
  if (change.disabled) json["disabled"] = *change.disabled;
  if (change.note) json["note"] = *change.note;
  if (!change.labels.empty()) json["labels"] = change.labels;
  return text_of(json);
}

std::string write_merge(const std::string& replica, const std::optional<std::string>& stack) {
  Json json = Json::object();
  json["replica"] = replica;
  if (stack) json["adapters"] = *stack;
  return text_of(json);
}

}  // namespace lorafleet::sdk
