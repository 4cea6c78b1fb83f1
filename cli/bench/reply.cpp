// Reads the chunks of a streamed completion, in the forms that servers give them.
#include "cli/bench/reply.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "config/values.h"

namespace lorafleet::cli::bench {
namespace {

using nlohmann::json;

constexpr size_t kMaxQuotedBytes = 300;

// Null if it is absent or null, or if `object` is no object.
const json* member(const json* object, const char* name) {
  if (object == nullptr) return nullptr;
  const auto found = object->find(name);
  return found == object->end() || found->is_null() ? nullptr : &*found;
}

std::string_view text_of(const json* value) {
  return value != nullptr && value->is_string() ? value->get_ref<const std::string&>() : std::string_view();
}

std::optional<int64_t> count_of(const json* value) {
  if (value == nullptr || !value->is_number_unsigned()) return std::nullopt;
  return value->get<uint32_t>();
}

// What a server wrote, cut to one short line that cannot steer a terminal.
std::string quote(std::string_view text) {
  std::string line(config::trim(text).substr(0, kMaxQuotedBytes));
  std::ranges::replace_if(line, [](unsigned char byte) { return byte < ' ' || byte == 0x7f; }, ' ');
  return line;
}

std::string error_message(std::string_view text) {
  const json body = json::parse(text, nullptr, false);
  const json* error = member(&body, "error");
  for (const json* place : {member(error, "message"), error, member(&body, "message")}) {
    if (!text_of(place).empty()) return quote(text_of(place));
  }
  return quote(text);
}

}  // namespace

Reply::Reply(const Request& request, double now_s) : tokens_asked_(request.tokens_out) {
  outcome_.adapter = request.adapter;
  outcome_.sent_s = now_s;
  outcome_.tokens_in = request.tokens_in;
}

void Reply::read_event(std::string_view data, double now_s) {
  if (config::trim(data) == "[DONE]") {
    finished_ = true;
    return;
  }
  const json event = json::parse(data, nullptr, false);
  if (!event.is_object()) throw InputError("an event is not a JSON object: " + quote(data));
  if (member(&event, "error") != nullptr || text_of(member(&event, "object")) == "error") {
    throw InputError("error event: " + error_message(data));
  }
  if (const json* usage = member(&event, "usage")) {
    tokens_reported_ = count_of(member(usage, "completion_tokens"));
    outcome_.tokens_in = count_of(member(usage, "prompt_tokens")).value_or(outcome_.tokens_in);
    const json* details = member(usage, "prompt_tokens_details");
    outcome_.cached_tokens = count_of(member(details, "cached_tokens")).value_or(0);
  }
  const json* choices = member(&event, "choices");
  if (choices == nullptr || !choices->is_array() || choices->empty()) return;
  const bool finishes = !text_of(member(&choices->front(), "finish_reason")).empty();
  finished_ = finished_ || finishes;
  if (finishes && text_of(member(&choices->front(), "text")).empty()) {
    bare_finish_s_ = now_s;
  } else {
    outcome_.token_times_s.push_back(now_s);
  }
}

Outcome Reply::conclude(const http::StreamEnd& end, double now_s) {
  outcome_.ended_s = now_s;
  count_tokens();
  outcome_.failure = find_failure(end);
  return std::move(outcome_);
}

// A bare finish is a token without text on some servers, and an event of its own on others.
void Reply::count_tokens() {
  std::vector<double>& times = outcome_.token_times_s;
  outcome_.tokens_out = tokens_reported_.value_or(std::ssize(times));
  if (bare_finish_s_ && std::ssize(times) < outcome_.tokens_out) times.push_back(*bare_finish_s_);
}

std::string Reply::find_failure(const http::StreamEnd& end) const {
  if (end.status != 0 && end.status != 200) {
    const std::string message = error_message(end.body);
    return fmt::format("HTTP {}{}{}", end.status, message.empty() ? "" : ": ", message);
  }
  if (!end.failure.empty()) return end.failure;
  if (outcome_.token_times_s.empty()) return "the reply streamed no tokens";
  if (!finished_) return "the stream ended with no finish reason and no [DONE]";
  if (outcome_.tokens_out == tokens_asked_) return "";
  return fmt::format("asked for {} tokens and got {}{}", tokens_asked_, outcome_.tokens_out,
                     tokens_reported_ ? "" : " events, with no usage");
}

}  // namespace lorafleet::cli::bench
