// A reply's items are in the order of the inputs, or of their scores.
#include "sdk/scores_wire.h"

#include "sdk/json.h"

namespace lorafleet::sdk {
namespace {

template <class Convert>
auto read_each(std::string_view body, const char* key, const Convert& convert) {
  return read(body, [&](const Json& json) {
    std::vector<decltype(convert(json))> items;
    for (const Json& item : json.at(key)) items.push_back(convert(item));
    return items;
  });
}

std::string with_model(const std::string& model, Json body) {
  if (!model.empty()) body["model"] = model;
  return text_of(body);
}

}  // namespace

std::string write_inputs(const std::string& model, const std::vector<std::string>& texts) {
  return with_model(model, {{"input", texts}});
}

std::string write_rerank(const std::string& model, const std::string& query,
                         const std::vector<std::string>& documents) {
  return with_model(model, {{"query", query}, {"documents", documents}});
}

std::optional<std::vector<std::vector<float>>> read_embeddings(std::string_view body) {
  return read_each(body, "data",
                   [](const Json& item) { return item.at("embedding").get<std::vector<float>>(); });
}

std::optional<std::vector<Classification>> read_classifications(std::string_view body) {
  return read_each(body, "data", [](const Json& item) {
    return Classification{item.at("label").get<std::string>(), item.at("probs").get<std::vector<float>>()};
  });
}

std::optional<std::vector<RankedDocument>> read_ranking(std::string_view body) {
  return read_each(body, "results", [](const Json& item) {
    return RankedDocument{item.at("index").get<int>(), item.at("relevance_score").get<float>()};
  });
}

}  // namespace lorafleet::sdk
