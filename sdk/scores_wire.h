// The JSON of the routes that embed, classify and rerank.
#pragma once

#include <optional>
#include <string_view>

#include "sdk/scores.h"

namespace lorafleet::sdk {

std::string write_inputs(const std::string& model, const std::vector<std::string>& texts);
std::string write_rerank(const std::string& model, const std::string& query,
                         const std::vector<std::string>& documents);

// Each gives nothing for a body of another shape.
std::optional<std::vector<std::vector<float>>> read_embeddings(std::string_view body);
std::optional<std::vector<Classification>> read_classifications(std::string_view body);
std::optional<std::vector<RankedDocument>> read_ranking(std::string_view body);

}  // namespace lorafleet::sdk
