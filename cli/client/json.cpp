// The folder's only file that includes the JSON library. Fields are named as the server names them.
#include "cli/client/json.h"

#include <nlohmann/json.hpp>

namespace lorafleet::cli::client {
namespace {

using Json = nlohmann::ordered_json;

std::string text_of(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

Json json_of(const Verdict& verdict) {
  Json json = {{"name", verdict.name},
               {"path", verdict.path},
               {"verdict", name_of(verdict.kind)},
               {"reason", nullptr}};
  if (verdict.kind == Verdict::Kind::kRefused) {
    json["reason"] = verdict.reason;
    return json;
  }
  const sdk::AdapterVersion& found = verdict.found;
  if (verdict.kind != Verdict::Kind::kOk) json["version"] = found.version;
  json["digest"] = found.digest;
  json["bytes"] = found.bytes;
  json["ranks"] = found.ranks;
  json["targets"] = found.targets;
  json["vocab_size"] = found.vocab_size;
  json["own_tokenizer"] = found.own_tokenizer;
  json["runs_alone"] = found.runs_alone.empty() ? Json() : Json(found.runs_alone);
  json["warnings"] = found.warnings;
  return json;
}

}  // namespace

std::string json_text(const std::string& text) { return text_of(text); }

std::string json_list(const std::vector<std::string>& texts) { return text_of(texts); }

std::string json_verdicts(const std::vector<Verdict>& verdicts) {
  Json adapters = Json::array();
  for (const Verdict& verdict : verdicts) adapters.push_back(json_of(verdict));
  return text_of({{"adapters", std::move(adapters)}});
}

}  // namespace lorafleet::cli::client
