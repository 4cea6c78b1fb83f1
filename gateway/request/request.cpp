// Reads the body of /v1/completions and /v1/chat/completions.
#include "gateway/request/request.h"

#include <fmt/format.h>

#include <algorithm>
#include <climits>

#include "gateway/api/error.h"
#include "gateway/request/conversation.h"
#include "gateway/request/prompts.h"
#include "gateway/request/sampling.h"
#include "gateway/request/unsupported.h"

namespace lorafleet::gateway {
namespace {

constexpr int kDefaultCompletionTokens = 16;
constexpr size_t kMaxStackedAdapters = 32;
constexpr double kMaxStrength = 100;
constexpr size_t kMaxStopStrings = 64;
constexpr size_t kMaxStringBytes = 1024;

std::vector<std::string> read_stop_strings(const Field& stop) {
  const auto read_one = [](const Field& field) {
    if (!field.is_string() || field.text(kMaxStringBytes)->empty())
      field.expected("a string that is not empty");
    return std::string(*field.text());
  };
  if (stop.is_string()) return {read_one(stop)};
  if (stop.present() && !stop.is_list()) stop.expected("a string or a list of strings");
  std::vector<std::string> strings(stop.size(kMaxStopStrings));
  for (size_t i = 0; i < strings.size(); ++i) strings[i] = read_one(stop.item(i));
  return strings;
}

TextOptions read_text_options(Api api, const Field& body, const ServedModel& model) {
  TextOptions options{
      .stop_strings = read_stop_strings(body["stop"]),
      .keep_stop = body["include_stop_str_in_output"].flag().value_or(false),
      .continues_prompt = api == Api::kCompletions || body["continue_final_message"].flag().value_or(false),
      .skip_special = body["skip_special_tokens"].flag().value_or(true) ? text::SkipSpecial::kYes
                                                                        : text::SkipSpecial::kNo};
  if (!options.stop_strings.empty()) model.tokenizer_for("stop");
  return options;
}

ReplyOptions read_reply_options(const Field& body, const ServedModel& model) {
  const Field stream_options = body["stream_options"];
  ReplyOptions options{
      .stream = body["stream"].flag().value_or(false),
      .final_usage = stream_options["include_usage"].flag().value_or(false),
      .continuous_usage = stream_options["continuous_usage_stats"].flag().value_or(false),
      .token_ids = body["return_token_ids"].flag().value_or(false),
      .prompt_logprobs = body["prompt_logprobs"].integer(0, model::kMaxTopLogprobs).value_or(-1),
      .reasoning = body["include_reasoning"].flag().value_or(true),
      .tokens_as_ids = body["return_tokens_as_token_ids"].flag().value_or(model.tokens_as_ids)};
  if (options.stream && options.prompt_logprobs >= 0)
    body["prompt_logprobs"].refuse("needs stream to be false");
  if (!options.stream && (options.final_usage || options.continuous_usage)) {
    stream_options.refuse("needs stream to be true");
  }
  return options;
}

// Returns -1 for no log-probabilities.
int read_top_logprobs(Api api, const Field& body) {
  const Field top = body["top_logprobs"];
  const int alternatives = top.integer(0, model::kMaxTopLogprobs).value_or(0);
  if (api == Api::kChat) {
    if (body["logprobs"].flag().value_or(false)) return alternatives;
    if (alternatives > 0) top.refuse("needs logprobs to be true");
    return -1;
  }
  if (alternatives > 0) top.refuse("is for chat; in a completion, logprobs is the number of alternatives");
  return body["logprobs"].integer(0, model::kMaxTopLogprobs).value_or(-1);
}

int read_choice_count(const Field& body) {
  const int n = body["n"].integer(1, kMaxChoicesPerPrompt).value_or(1);
  const int best_of = body["best_of"].integer(1, INT_MAX).value_or(n);
  if (best_of != n && best_of != 1) body["best_of"].expected(fmt::format("equal to n ({})", n));
  return n;
}

int read_max_tokens(const GenerationRequest& request, const Field& body, const ServedModel& model,
                    int prompt_length) {
  const Api api = request.api;
  const int room = model.context_length - prompt_length;
  const Field field = max_tokens_field(body);
  const int fallback = model.default_max_tokens.value_or(api == Api::kChat ? room : kDefaultCompletionTokens);
  const int min_tokens = body["min_tokens"].integer(0, INT_MAX).value_or(0);
  int max_tokens = field.integer(api == Api::kChat ? 1 : 0, INT_MAX)
                       .value_or(std::max({std::min(fallback, room), min_tokens, 1}));
  if (request.reply.dialect == Dialect::kAnthropic && room > 0) max_tokens = std::min(max_tokens, room);
  if (max_tokens > room) {
    refuse_length(model, field.name(),
                  fmt::format("the request needs {}: {} in the prompt and {} to generate",
                              int64_t{prompt_length} + max_tokens, prompt_length, max_tokens));
  }
  if (min_tokens > max_tokens)
    body["min_tokens"].expected(fmt::format("at most {} ({})", field.name(), max_tokens));
  return max_tokens;
}

// These only label a request, or ask for what has no meaning here.
void check_labels(const Field& body) {
  for (const char* name :
       {"user", "safety_identifier", "prompt_cache_key", "prompt_cache_retention", "verbosity"})
    body[name].text(kMaxStringBytes);
  body["metadata"].keys();
  body["store"].flag();
}

void check_fan_out(const GenerationRequest& request) {
  const int64_t choices = request.n * std::ssize(request.prompts);
  if (choices > kMaxChoices) {
    throw ApiError(
        400, fmt::format("n times the number of prompts is {}, over the limit of {}", choices, kMaxChoices),
        "n");
  }
  int64_t tokens = 0;
  for (const Prompt& prompt : request.prompts) tokens += request.n * std::ssize(prompt.tokens);
  if (tokens > kMaxSubmittedTokens) {
    throw ApiError(
        400,
        fmt::format("n times the prompts' tokens is {}, over the limit of {}", tokens, kMaxSubmittedTokens),
        "n");
  }
}

}  // namespace

ModelChoice read_model_choice(const Field& body, const std::string& base_name) {
  ModelChoice choice{.model = std::string(body["model"].text(kMaxStringBytes).value_or(base_name)),
                     .user = std::string(body["user"].text(kMaxStringBytes).value_or(""))};
  const Field adapters = body["adapters"];
  for (size_t i = 0; i < adapters.size(kMaxStackedAdapters); ++i) {
    const Field adapter = adapters.item(i);
    choice.stack.push_back(
        {std::string(*adapter["name"].required().text(kMaxStringBytes)),
         static_cast<float>(adapter["strength"].number(-kMaxStrength, kMaxStrength).value_or(1))});
  }
  return choice;
}

void refuse_length(const ServedModel& model, const std::string& param, std::string_view need) {
  throw ApiError(
      400,
      fmt::format("This model's maximum context length is {} tokens, but {}", model.context_length, need),
      param);
}

Field max_tokens_field(const Field& body) {
  return body[body["max_completion_tokens"].present() ? "max_completion_tokens" : "max_tokens"];
}

GenerationRequest read_request(Api api, const Field& body, const ServedModel& model, Dialect dialect) {
  refuse_unsupported(body);
  check_labels(body);

  GenerationRequest request{.api = api,
                            .id = std::optional<std::string>(body["request_id"].text(kMaxStringBytes)),
                            .model = read_model_choice(body, model.name).model,
                            .n = read_choice_count(body),
                            .priority = body["priority"].integer(INT_MIN, INT_MAX).value_or(0),
                            // Anthropic's API demands a max_tokens, so its clients send a huge one.
                            .open_ended = dialect == Dialect::kAnthropic || !max_tokens_field(body).present(),
                            .seed = body["seed"].bits(),
                            .sampling = read_sampling(body, model),
                            .text = read_text_options(api, body, model),
                            .reply = read_reply_options(body, model),
                            .cache_salt = std::string(body["cache_salt"].text(kMaxStringBytes).value_or(""))};
  request.reply.dialect = dialect;
  request.reply.logprobs = read_top_logprobs(api, body);
  request.sampling.top_logprobs = std::max(request.reply.logprobs, request.reply.prompt_logprobs);
  if (api != Api::kChat && body["thinking_token_budget"].integer(-1, INT_MAX).value_or(-1) >= 0)
    body["thinking_token_budget"].refuse("is for chat");
  Conversation conversation = api == Api::kChat ? render_conversation(body, model) : Conversation{};
  request.structure = read_structure(api, body, model, request.sampling.stop_tokens, conversation.thinking);
  if (request.structure.exact_text) request.text.continues_prompt = true;
  const bool echo = body["echo"].flag().value_or(false);
  const bool scores_echo = echo && request.reply.logprobs >= 0;
  request.score_prompt = scores_echo || request.reply.prompt_logprobs >= 0;

  if (api == Api::kChat) {
    if (echo) body["echo"].refuse("is not supported in chat");
    request.prompts.push_back(chat_prompt(std::move(conversation), body, model));
  } else {
    request.prompts = read_prompts(body["prompt"], body, model);
  }
  check_fan_out(request);
  for (Prompt& prompt : request.prompts) {
    prompt.max_tokens = read_max_tokens(request, body, model, std::ssize(prompt.tokens));
    if (scores_echo) prompt.offsets = token_offsets(prompt, model);
  }
  return request;
}

}  // namespace lorafleet::gateway
