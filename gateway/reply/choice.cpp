// Follows one choice from its prompt to its end.
#include "gateway/reply/choice.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "gateway/api/error.h"
#include "gateway/api/json_text.h"

namespace lorafleet::gateway {
namespace {

using messages::Finish;

bool contains(const std::vector<model::Token>& tokens, model::Token token) {
  return std::ranges::find(tokens, token) != tokens.end();
}

}  // namespace

Choice::Choice(const GenerationRequest& request, const ServedModel& model, int index, uint64_t seed)
    : request_(request),
      model_(model),
      prompt_(request.prompts[index / request.n]),
      index_(index),
      seed_(seed),
      next_position_(request.score_prompt ? 1 : prompt_length()),
      stop_strings_(request.text.stop_strings, request.text.keep_stop),
      logprobs_(request, model),
      text_(prompt_.echo),
      delivered_(text_.size()),
      characters_(count_characters(prompt_.echo)) {
  if (request.pooling) return;
  if (model.tokenizer) {
    const std::span context(prompt_.tokens.data(), request.text.continues_prompt ? prompt_.tokens.size() : 0);
    detokenizer_.emplace(*model.tokenizer, request.text.skip_special, context);
    if (request.structure.exact_text)
      detokenizer_->finish();  // Drops a character that the prompt left unfinished.
  }
  if (request.structure.calls || request.structure.thinking) message_.emplace(request);
  if (!prompt_.offsets.empty()) logprobs_.add_first(prompt_.tokens[0]);
  if (request.api == Api::kCompletions || index == 0) {
    if (request.reply.token_ids) prompt_ids_ = fmt::to_string(fmt::join(prompt_.tokens, ","));
    if (request.reply.prompt_logprobs >= 0) prompt_scores_ = "null";
  }
  if (next_position_ == prompt_length() + prompt_.max_tokens) finish_ = Finish::kLength;
}

messages::Submit Choice::submit() const {
  messages::Submit submit{.tokens = prompt_.tokens,
                          .prompt_length = prompt_length(),
                          .max_tokens = prompt_.max_tokens,
                          .score_from = next_position_ < prompt_length() ? next_position_ : 0,
                          .priority = request_.priority,
                          .open_ended = request_.open_ended,
                          .sampling = request_.sampling,
                          .cache_salt = request_.cache_salt,
                          .constraint = request_.structure.constraint,
                          .adapters_from = prompt_.adapters_from,
                          .images = prompt_.images};
  if (request_.pooling) {
    submit.pooling = request_.pooling->task.pooling;
    submit.classifies = request_.pooling->task.kind == model::TaskKind::kClassify;
  }
  submit.tokens.insert(submit.tokens.end(), generated_.begin(), generated_.end());
  submit.sampling.seed = seed_;
  submit.sampling.choice = index_ % request_.n;
  return submit;
}

// The choice finds its end from the tokens themselves, so it never resumes a request that has none left.
void Choice::accept(const messages::Progress& progress) {
  if (!std::ranges::all_of(progress.pooled, [](float value) { return std::isfinite(value); }))
    throw ApiError(400, "the result is not finite: the model or its adapter overflows the number type");
  if (!finished()) pooled_ = progress.pooled;
  if (progress.position > next_position_ && !progress.tokens.empty()) {
    throw ApiError(
        500, fmt::format("the scheduler sent position {} before {}", progress.position, next_position_));
  }
  for (int i = std::max(next_position_ - progress.position, 0);
       i < std::ssize(progress.tokens) && !finished(); ++i) {
    if (next_position_ < prompt_length()) {
      add_from_prompt(progress.tokens[i]);
    } else {
      add_generated(progress.tokens[i]);
    }
    if (++next_position_ == prompt_length() + prompt_.max_tokens) end(Finish::kLength);
  }
  if (progress.finish != Finish::kNone) end(progress.finish);
}

void Choice::add_from_prompt(const model::ScoredToken& scored) {
  if (!prompt_.offsets.empty()) logprobs_.add(scored, prompt_.offsets[next_position_]);
  if (!prompt_scores_.empty()) append_item(prompt_scores_, logprobs_.prompt_item(scored));
}

// A sampler draws a barred token only if the settings and the constraint together leave no other.
void Choice::require_not_barred(model::Token token) const {
  const model::Sampling& sampling = request_.sampling;
  const auto refuse = [](const char* field) {
    throw ApiError(400, fmt::format("{} and the request's other settings leave no token to draw", field),
                   field);
  };
  if (!sampling.allowed_tokens.empty() && !std::ranges::binary_search(sampling.allowed_tokens, token))
    refuse("allowed_token_ids");
  for (int index = 0; index < std::ssize(sampling.barred_sequences); ++index) {
    if (model::barred_token(sampling.barred_sequences.data(), index, generated_.data(), generated()) == token)
      refuse("bad_words");
  }
}

void Choice::add_generated(const model::ScoredToken& scored) {
  require_not_barred(scored.token);
  generated_.push_back(scored.token);
  logprobs_.add(scored, characters_);
  const bool stops = contains(request_.sampling.stop_tokens, scored.token);
  const size_t before = text_.size();
  if (!stops || request_.text.keep_stop) add_token_text(scored.token);
  if (stops && !finished()) {
    if (request_.text.keep_stop) stop_token_bytes_ = text_.size() - before;
    if (!contains(model_.end_tokens, scored.token)) stop_reason_ = std::to_string(scored.token);
    return end(Finish::kStop);
  }
  deliver();
}

// Grammars and parsers take a marker for text, so it is never skipped as a special token.
void Choice::add_token_text(model::Token token) {
  if (!detokenizer_) return;
  const bool structured = message_ || request_.structure.exact_text;
  const std::string_view bytes = model_.tokenizer->token_bytes(token);
  const bool is_skipped =
      request_.text.skip_special == text::SkipSpecial::kYes && model_.tokenizer->is_special(token);
  if (is_skipped && structured && text::is_marker(*model_.tokenizer, bytes))
    return add_text(detokenizer_->push_even_if_special(token));
  if (is_skipped && generated() > request_.sampling.min_tokens) text_ += stop_strings_.push_hidden(bytes);
  add_text(detokenizer_->push(token));
}

// Passes the new text on to the message and to the checks.
void Choice::deliver() {
  const std::string piece =
      message_ ? message_->push(std::exchange(text_, {}), finished()) : text_.substr(delivered_);
  delivered_ = text_.size();
  if (request_.structure.answer_schema) answer_ += piece;
  if (message_ && message_->done() && !finished()) finish_ = Finish::kStop;
  if (finish_ == Finish::kStop && stop_strings_.found() == nullptr) check_schemas();
}

void Choice::check_schemas() const {
  const Structure& structure = request_.structure;
  const auto require = [](const text::Validator& schema, std::string_view json, const std::string& what,
                          const char* param) {
    if (const std::optional<std::string> fault = schema.fault_in(json)) {
      throw ApiError(
          400,
          fmt::format(
              "{} that the model wrote failed its schema, {}; say the rule in the prompt, or try again", what,
              clipped(*fault, 300)),
          param);
    }
  };
  const std::span<const text::ToolCall> calls =
      message_ ? message_->calls() : std::span<const text::ToolCall>();
  if (calls.empty() && structure.answer_schema)
    require(*structure.answer_schema, std::string_view(answer_).substr(0, answer_.size() - stop_token_bytes_),
            "the answer", "response_format");
  for (const auto& [name, arguments] : calls) {
    if (const auto schema = structure.argument_schemas.find(name); schema != structure.argument_schemas.end())
      require(schema->second, arguments, "the call of " + name, "tools");
  }
}

void Choice::add_text(const std::string& piece) {
  characters_ += count_characters(piece);
  if (stop_strings_.found() == nullptr)
    text_ +=
        generated() > request_.sampling.min_tokens ? stop_strings_.push(piece) : stop_strings_.pass(piece);
  if (const std::string* stop = stop_strings_.found()) {
    stop_reason_ = json_string(*stop);
    finish_ = Finish::kStop;
  }
}

void Choice::end(Finish finish) {
  if (finished()) return;
  finish_ = finish;
  if (detokenizer_ && !generated_.empty()) add_text(detokenizer_->finish());
  text_ += stop_strings_.flush();
  deliver();
}

std::string Choice::text_member() {
  delivered_ = 0;
  const std::string text = json_string(std::exchange(text_, {}));
  if (request_.api == Api::kCompletions) return R"("text":)" + text;
  return fmt::format(R"("{}":{{{}{}}})", request_.reply.stream ? "delta" : "message",
                     taken_tokens_ == 0 ? R"("role":"assistant",)" : "",
                     message_ ? message_->take_members() : R"("content":)" + text);
}

MessageNews Choice::take_news() {
  delivered_ = 0;
  taken_tokens_ = generated_.size();
  return message_ ? message_->take_news() : MessageNews{.text = std::exchange(text_, {})};
}

ReplyEnd Choice::how_it_ended() const {
  ReplyEnd end{.thinking_tokens = message_ ? std::min(message_->thinking_pieces(), generated()) : 0};
  if (finish_ != Finish::kStop) {
    end.reason = ReplyEnd::Reason::kLength;
  } else if (const std::string* stop = stop_strings_.found()) {
    end.stop_string = *stop;
  } else if (message_ && !message_->calls().empty()) {
    end.reason = ReplyEnd::Reason::kCalls;
  }
  return end;
}

std::string_view Choice::finish_reason() const {
  if (!finished()) return "null";
  const ReplyEnd::Reason reason = how_it_ended().reason;
  return reason == ReplyEnd::Reason::kLength  ? R"("length")"
         : reason == ReplyEnd::Reason::kCalls ? R"("tool_calls")"
                                              : R"("stop")";
}

std::string Choice::take_prompt_members() {
  std::string members;
  if (!prompt_ids_.empty()) members += R"(,"prompt_token_ids":[)" + std::exchange(prompt_ids_, {}) + "]";
  if (!prompt_scores_.empty()) members += R"(,"prompt_logprobs":[)" + std::exchange(prompt_scores_, {}) + "]";
  return members;
}

std::string Choice::take_json() {
  std::string json = fmt::format(R"({{"index":{},{},"logprobs":{},"finish_reason":{},"stop_reason":{})",
                                 index_, text_member(), logprobs_.take(), finish_reason(), stop_reason_);
  if (request_.reply.token_ids) {
    json += fmt::format(R"(,"token_ids":[{}])",
                        fmt::join(generated_.begin() + taken_tokens_, generated_.end(), ","));
  }
  taken_tokens_ = generated_.size();
  if (request_.api == Api::kCompletions) json += take_prompt_members();
  json += '}';
  return json;
}

}  // namespace lorafleet::gateway
