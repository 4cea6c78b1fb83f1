// The two shapes of log-probabilities: columns for completions, and a list of objects for chat.
#include "gateway/reply/logprobs.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "gateway/api/json_text.h"

namespace lorafleet::gateway {
namespace {

// JSON has no infinity; OpenAI writes this instead.
constexpr float kLowestLogprob = -9999;

// The shortest text that reads back as the same float32. It has a point, so that typed clients see a float.
std::string json_number(float logprob) {
  std::string text = fmt::format("{}", logprob > kLowestLogprob ? std::min(logprob, 0.0F) : kLowestLogprob);
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  return text;
}

std::string name_by_id(model::Token token) { return fmt::format("token_id:{}", token); }

// The worker reports the larger of the numbers that a request asks for.
std::span<const model::TokenValue> likeliest(const model::ScoredToken& scored, size_t count) {
  return std::span(scored.top).first(std::min(count, scored.top.size()));
}

}  // namespace

LogprobsWriter::LogprobsWriter(const GenerationRequest& request, const ServedModel& model)
    : request_(request), model_(model) {}

void LogprobsWriter::add_first(model::Token token) {
  columns_ = {
      .tokens = json_string(name_of(token)), .values = "null", .alternatives = "null", .offsets = "0"};
}

void LogprobsWriter::add(const model::ScoredToken& scored, int text_offset) {
  if (request_.reply.logprobs < 0) return;
  if (request_.api == Api::kChat) {
    add_to_chat(scored);
  } else {
    add_to_completion(scored, text_offset);
  }
}

std::string LogprobsWriter::prompt_item(const model::ScoredToken& scored) const {
  const auto member = [this](model::Token token, float logprob, int rank) {
    return fmt::format(R"("{}":{{"logprob":{},"rank":{},"decoded_token":{}}})", token, json_number(logprob),
                       rank, json_string(name_of(token)));
  };
  std::string members = member(scored.token, scored.logprob, scored.rank);
  int rank = 0;
  for (const auto& [token, logprob] : likeliest(scored, request_.reply.prompt_logprobs)) {
    ++rank;
    if (token != scored.token) append_item(members, member(token, logprob, rank));
  }
  return "{" + members + "}";
}

std::string LogprobsWriter::take() {
  if (request_.reply.logprobs < 0) return "null";
  const Columns columns = std::exchange(columns_, {});
  if (request_.api == Api::kChat) return fmt::format(R"({{"content":[{}]}})", columns.tokens);
  return fmt::format(R"({{"tokens":[{}],"token_logprobs":[{}],"top_logprobs":[{}],"text_offset":[{}]}})",
                     columns.tokens, columns.values, columns.alternatives, columns.offsets);
}

size_t LogprobsWriter::bytes() const {
  return columns_.tokens.size() + columns_.values.size() + columns_.alternatives.size() +
         columns_.offsets.size();
}

// The alternatives are keyed by name and always include the token itself. One whose name is taken goes by id.
void LogprobsWriter::add_to_completion(const model::ScoredToken& scored, int text_offset) {
  std::vector<std::string> names = {json_string(name_of(scored.token))};
  const std::string own = names[0] + ":" + json_number(scored.logprob);
  std::string alternatives;
  bool listed = false;
  for (const auto& [token, logprob] : likeliest(scored, request_.reply.logprobs)) {
    if (token == scored.token) {
      append_item(alternatives, own);
      listed = true;
      continue;
    }
    std::string name = json_string(name_of(token));
    if (std::ranges::find(names, name) != names.end()) name = json_string(name_by_id(token));
    append_item(alternatives, name + ":" + json_number(logprob));
    names.push_back(std::move(name));
  }
  if (!listed) append_item(alternatives, own);
  append_item(columns_.tokens, names[0]);
  append_item(columns_.values, json_number(scored.logprob));
  append_item(columns_.alternatives, "{" + alternatives + "}");
  append_item(columns_.offsets, std::to_string(text_offset));
}

void LogprobsWriter::add_to_chat(const model::ScoredToken& scored) {
  std::string alternatives;
  for (const auto& [token, logprob] : likeliest(scored, request_.reply.logprobs)) {
    append_item(alternatives,
                "{" + chat_members(token, token == scored.token ? scored.logprob : logprob) + "}");
  }
  append_item(columns_.tokens, fmt::format(R"({{{},"top_logprobs":[{}]}})",
                                           chat_members(scored.token, scored.logprob), alternatives));
}

std::string LogprobsWriter::chat_members(model::Token token, float logprob) const {
  std::string bytes;
  for (const char byte : model_.tokenizer->token_bytes(token)) {
    append_item(bytes, std::to_string(static_cast<uint8_t>(byte)));
  }
  return fmt::format(R"("token":{},"logprob":{},"bytes":[{}])", json_string(name_of(token)),
                     json_number(logprob), bytes);
}

// A token that is part of a character is spelled as OpenAI spells it, "bytes:\xe2\x82".
std::string LogprobsWriter::name_of(model::Token token) const {
  if (request_.reply.tokens_as_ids || !model_.tokenizer) return name_by_id(token);
  const std::string_view bytes = model_.tokenizer->token_bytes(token);
  if (bytes.empty()) return name_by_id(token);
  if (valid_utf8_prefix(bytes) == bytes.size()) return std::string(bytes);
  std::string name = "bytes:";
  for (const char byte : bytes) name += fmt::format("\\x{:02x}", static_cast<uint8_t>(byte));
  return name;
}

}  // namespace lorafleet::gateway
