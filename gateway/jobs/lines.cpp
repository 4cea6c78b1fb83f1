// Reads lines of OpenAI's batch input, and writes those of its output.
#include "gateway/jobs/lines.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "gateway/api/error.h"
#include "gateway/api/json_text.h"
#include "gateway/request/request.h"

namespace lorafleet::gateway {
namespace {

using namespace messages::jobs;
using Json = nlohmann::ordered_json;

constexpr size_t kMaxCustomIdBytes = 512;

// A fault in a later line fails only that line.
void require_text(std::string_view first_line) {
  try {
    as_text(first_line, "the file");
  } catch (const InputError& error) {
    throw ApiError(400, fmt::format("{}, and not compressed", error.what()), "file");
  }
}

void replace_first(std::string& text, std::string_view from, std::string_view to) {
  if (const size_t at = text.find(from); at != std::string::npos) text.replace(at, from.size(), to);
}

std::string custom_id_of(const Field& line) {
  const Field field = line["custom_id"];
  const std::string_view id = *field.required().text(kMaxCustomIdBytes);
  if (id.empty()) field.expected("a string that is not empty");
  return json_string(id);
}

std::string text_of(const ModelChoice& choice) {
  std::string stack;
  for (const StackEntry& entry : choice.stack) {
    append_item(stack, fmt::format(R"({{"name":{},"strength":{}}})", json_string(entry.name),
                                   static_cast<double>(entry.strength)));
  }
  return fmt::format(R"({{"model":{},"adapters":[{}]}})", json_string(choice.model), stack);
}

// FNV-1a, since every gateway and every release must agree.
int64_t seed_for(std::string_view id) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char byte : id) hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
  return static_cast<int64_t>(hash);
}

// Only the end of the reply is parsed, since what comes before may be large.
TokenCounts tokens_in(std::string_view body) {
  const size_t start = body.rfind(R"("usage":{)");
  if (start == std::string_view::npos) return {};
  const Json usage = Json::parse("{" + std::string(body.substr(start))).at("usage");
  return {.prompt = usage.at("prompt_tokens"),
          .cached = usage.at("prompt_tokens_details").at("cached_tokens"),
          .completion = usage.at("completion_tokens")};
}

}  // namespace

bool is_blank(std::string_view line) {
  return without_byte_order_mark(line).find_first_not_of(" \t") == std::string_view::npos;
}

// The parser skips a byte-order mark, so files that were joined with theirs work too.
Field parse_line(std::string_view text, int64_t length, const config::GatewaySettings& settings) {
  if (std::cmp_greater(length, settings.max_body_bytes)) {
    throw ApiError(
        413, fmt::format("the line has {} bytes, over the limit of {}", length, settings.max_body_bytes));
  }
  try {
    return Field::parse_object(text, settings.max_json_depth + 1);
  } catch (const ApiError& error) {
    std::string message = error.what();
    replace_first(message, "the body ", "the line ");
    replace_first(message, " at line 1, column ", " at column ");
    throw ApiError(error.status(), message);
  }
}

std::vector<IndexedLine> LineIndexer::read(std::string_view bytes, bool last) {
  if (offset_ + bytes.size() > settings_.max_batch_bytes) {
    throw ApiError(413, fmt::format("the file is over the limit of {} bytes", settings_.max_batch_bytes),
                   "file");
  }
  std::vector<IndexedLine> lines;
  while (!bytes.empty()) {
    const size_t length =
        std::ranges::find_if(bytes, [](char c) { return c == '\n' || c == '\r'; }) - bytes.begin();
    text_ += bytes.substr(0, std::min<size_t>(length, settings_.max_body_bytes - text_.size()));
    offset_ += static_cast<int64_t>(length);
    if (length > 0) after_return_ = false;
    if (length == bytes.size()) break;
    if (!after_return_ || bytes[length] == '\r') end_line(lines);
    after_return_ = bytes[length] == '\r';
    start_ = ++offset_;
    bytes.remove_prefix(length + 1);
  }
  if (last) end_line(lines);
  return lines;
}

void LineIndexer::end_line(std::vector<IndexedLine>& lines) {
  const std::string text = std::exchange(text_, {});
  IndexedLine line{.number = number_++, .offset = start_, .length = offset_ - start_};
  if (line.length == std::ssize(text) && is_blank(text)) return;
  if (requests_ == 0 && line.length == std::ssize(text)) require_text(text);
  if (++requests_ > settings_.max_batch_lines) {
    throw ApiError(413, fmt::format("the file is over the limit of {} lines", settings_.max_batch_lines),
                   "file");
  }
  try {
    const Field parsed = parse_line(text, line.length, settings_);
    line.custom_id = custom_id_of(parsed);
    line.choice = text_of(read_model_choice(parsed["body"], base_name_));
  } catch (const ApiError&) {
    line.choice.clear();
  }
  lines.push_back(std::move(line));
}

ModelChoice choice_from(const std::string& text, const std::string& base_name) {
  constexpr int kDepth = 3;
  if (text.empty()) throw ApiError(400, "the line was over a limit of the gateway that it was uploaded to");
  return read_model_choice(Field::parse_object(text, kDepth), base_name);
}

std::string body_to_run(const LeasedLine& line, const config::GatewaySettings& settings) {
  const Field parsed = parse_line(line.text, line.length, settings);
  custom_id_of(parsed);
  if (parsed["method"].text().value_or("POST") != "POST") parsed["method"].expected(R"("POST")");
  if (parsed["url"].text().value_or(line.endpoint) != line.endpoint)
    parsed["url"].expected("the batch's endpoint, " + json_string(line.endpoint));
  const Field body = parsed["body"].required();
  read_model_choice(body, "");
  if (body["stream"].flag().value_or(false)) body["stream"].refuse("cannot be true in a batch");
  if (body["seed"].present()) return body.json().dump();
  Json seeded = body.json();
  seeded["seed"] = seed_for(id_of(line));
  return seeded.dump();
}

std::string id_of(const LeasedLine& line) { return fmt::format("{}-{}", line.job, line.number); }

Result result_of(const LeasedLine& line, int status, std::string_view body) {
  Result result{.job = line.job, .number = line.number, .kind = Result::Kind::kRetry};
  if (status == 429 || status == 503) return result;
  std::string error = "null";
  if (status == 200) {
    result.kind = Result::Kind::kOutput;
    result.tokens = tokens_in(body);
  } else {
    result.kind = Result::Kind::kError;
    const Json cause = Json::parse(body).at("error");
    error = fmt::format(
        R"({{"code":{},"message":{},"line":{}}})", cause.at("type").dump(),
        json_string(fmt::format("line {}: {}", line.number, cause.at("message").get<std::string>())),
        line.number);
  }
  result.text = fmt::format(
      R"({{"id":"{0}","custom_id":{1},"response":{{"status_code":{2},"request_id":"{0}","body":{3}}},"error":{4}}})"
      "\n",
      id_of(line), line.custom_id.empty() ? "null" : line.custom_id, status, body, error);
  return result;
}

}  // namespace lorafleet::gateway
