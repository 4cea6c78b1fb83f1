// Gathers choices into a reply, or sends them as server-sent events.
#include "gateway/reply/generation.h"

#include <fmt/format.h>

#include <ctime>
#include <random>

#include "gateway/api/json_text.h"
#include "gateway/reply/pooled.h"
#include "messages/cache_key.h"

namespace lorafleet::gateway {
namespace {

// A reply that is not streamed is held whole, and log-probabilities take up to 2 KB a token.
constexpr size_t kMaxHeldBytes = size_t{256} << 20;

std::string_view object_of(const GenerationRequest& request) {
  if (request.pooling) return "list";
  if (request.api == Api::kCompletions) return "text_completion";
  return request.reply.stream ? "chat.completion.chunk" : "chat.completion";
}

}  // namespace

Generation::Generation(GenerationRequest request, std::shared_ptr<const ServedModel> model,
                       ResolvedAdapters adapters, std::shared_ptr<http::Exchange> exchange, Metrics& metrics,
                       Time arrival, Origin origin)
    : request_(std::move(request)),
      model_(std::move(model)),
      adapters_(std::move(adapters)),
      exchange_(std::move(exchange)),
      arrival_(arrival),
      origin_(std::move(origin)),
      meter_(metrics, {.tenant = origin_.caller.tenant,
                       .versions = adapters_.versions,
                       .has_canary = adapters_.has_canary,
                       .background = origin_.background,
                       .choices_per_prompt = request_.n,
                       .arrival = arrival}),
      prompt_read_(request_.prompts.size()) {
  std::random_device device;
  first_id_ = std::uniform_int_distribution<uint64_t>(1, UINT64_MAX - kMaxChoices)(device);
  const uint64_t first_seed = request_.seed ? 0 : std::uniform_int_distribution<uint64_t>()(device);
  for (const Prompt& prompt : request_.prompts) {
    constexpr uint64_t kSeedStep = 0x9E3779B97F4A7C15;
    prompt_tokens_ += std::ssize(prompt.tokens);
    seeds_.push_back(request_.seed.value_or(first_seed + kSeedStep * seeds_.size()));
  }
  unfinished_ = choice_count();
}

void Generation::begin() {
  const std::string id = (request_.pooling             ? "pool-"
                          : request_.api == Api::kChat ? "chatcmpl-"
                                                       : "cmpl-") +
                         request_.id.value_or(fmt::format("{:016x}", first_id_));
  const std::string weights = fmt::format(R"("model":{},"adapter_versions":{})", json_string(request_.model),
                                          json_strings(adapters_.versions));
  heading_ = fmt::format(R"("id":{},"object":"{}","created":{},{})", json_string(id), object_of(request_),
                         std::time(nullptr), weights);
  if (const Dialect dialect = request_.reply.dialect; dialect != Dialect::kChat) {
    const auto make_writer = dialect == Dialect::kResponses ? make_responses_writer : make_anthropic_writer;
    blocks_ = make_writer(request_, {fmt::format("{:016x}", first_id_), weights});
  }
  meter_.begin(prompt_tokens_);
}

int Generation::open_choice(Time now) {
  const int index = opened_choices();
  Choice& choice = choices_.emplace_back(request_, *model_, index, seeds_[index / request_.n]);
  if (!request_.reply.stream) held_bytes_ += choice.untaken_bytes();
  count_held_bytes();
  publish(choice, now);
  return index;
}

messages::RequestId Generation::id_of(int choice) const { return messages::RequestId{first_id_ + choice}; }

messages::Submit Generation::submit(int choice) const {
  messages::Submit submit = choices_[choice].submit();
  submit.id = id_of(choice);
  if (request_.prompts[choice / request_.n].is_adapted) submit.adapters = adapters_.adapters;
  if (choice_count() > 1) submit.first_of_request = id_of(0);
  if (request_.n > 1) submit.first_of_prompt = id_of(choice - choice % request_.n);
  if (submit.constraint.kind != messages::Constraint::Kind::kNone && adapters_.alone &&
      adapters_.alone->summary.own_tokens)
    submit.constraint.tokenizer_digest = cache_key(adapters_.adapters.at(0));
  return submit;
}

void Generation::accept(int index, const messages::Progress& progress, Time now) {
  Choice& choice = choices_[index];
  const int before = choice.generated();
  const size_t held_before = choice.untaken_bytes();
  choice.accept(progress);
  if (const int prompt = index / request_.n; !prompt_read_[prompt]) {
    prompt_read_[prompt] = true;
    read_tokens_ += std::ssize(request_.prompts[prompt].tokens);
  }
  const int added = choice.generated() - before;
  generated_tokens_ += added;
  meter_.on_progress(index, progress, added, now);
  // A prompt counts once, however many choices it has.
  if (before == 0 && (added > 0 || request_.pooling) && index % request_.n == 0)
    cached_tokens_ += progress.cached_tokens;
  if (!request_.reply.stream) held_bytes_ += choice.untaken_bytes() - held_before;
  count_held_bytes();
  publish(choice, now);
}

void Generation::count_held_bytes() {
  if (held_bytes_ > kMaxHeldBytes) {
    throw ApiError(413, fmt::format("the reply is over the limit of {} bytes: stream it, or ask for less",
                                    kMaxHeldBytes));
  }
  const size_t bytes = streaming_ ? exchange_->unsent_bytes() : held_bytes_;
  if (!claim_ && origin_.replies && bytes > ByteBudget::kSmallBytes) {
    // A tenant's jobs take no room from its other requests. No tenant's name has a space.
    claim_ = std::make_shared<ByteBudget::Claim>(origin_.replies,
                                                 origin_.caller.tenant + (origin_.background ? " jobs" : ""));
    exchange_->keep(claim_);
  }
  if (claim_) claim_->resize(bytes);
}

void Generation::publish(Choice& choice, Time now) {
  if (blocks_ && choice.has_news() && (request_.reply.stream || choice.finished())) {
    blocks_->add(choice.take_news(), tally());
    if (request_.reply.stream) send(blocks_->take_events());
  } else if (request_.reply.stream && choice.has_news()) {
    send_event(envelope(choice.take_json(), request_.reply.continuous_usage));
  }
  if (choice.finished() && --unfinished_ == 0) complete(now);
}

void Generation::complete(Time now) {
  status_ = 200;
  meter_.succeed(now);
  if (blocks_) return end_blocks();
  if (request_.reply.stream) {
    if (request_.reply.final_usage) send_event(envelope("", true));
    send_event("[DONE]");
    exchange_->finish();
    return;
  }
  if (request_.pooling) return exchange_->reply(json_response(pooled_reply()));
  std::string choices;
  for (Choice& choice : choices_) append_item(choices, choice.take_json());
  exchange_->reply(json_response(envelope(choices, true)));
}

void Generation::end_blocks() {
  blocks_->finish(choices_.front().how_it_ended(), tally());
  if (!request_.reply.stream) return exchange_->reply(json_response(blocks_->whole()));
  send(blocks_->take_events());
  exchange_->finish();
}

void Generation::fail(const ApiError& error) {
  if (done()) return;
  status_ = error.status();
  meter_.fail(status_);
  if (!streaming_) return exchange_->reply(error.response());
  if (blocks_) {
    blocks_->fail(error);
    send(blocks_->take_events());
  } else {
    send_event(error.json());
    send_event("[DONE]");
  }
  exchange_->finish();
}

void Generation::abandon() {
  if (done()) return;
  status_ = kClientClosed;
  meter_.fail(status_);
}

void Generation::send(std::string events) {
  if (events.empty()) return;
  if (std::exchange(streaming_, true)) return exchange_->write(events);
  // The second header keeps nginx from holding events back.
  exchange_->start_stream({.content_type = "text/event-stream; charset=utf-8",
                           .body = std::move(events),
                           .headers = {{"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}}});
}

std::string Generation::usage_member() const {
  return fmt::format(R"(,"usage":{{"prompt_tokens":{},"completion_tokens":{},"total_tokens":{},)"
                     R"("prompt_tokens_details":{{"cached_tokens":{}}}}})",
                     prompt_tokens_, generated_tokens_, prompt_tokens_ + generated_tokens_, cached_tokens_);
}

std::string Generation::pooled_reply() {
  std::vector<std::vector<float>> sums;
  sums.reserve(choices_.size());
  for (Choice& choice : choices_) sums.push_back(choice.take_pooled());
  return fmt::format("{{{},{}{}}}", heading_, pooled_members(request_, std::move(sums)), usage_member());
}

std::string Generation::envelope(const std::string& choices, bool with_usage) {
  const std::string usage = with_usage                   ? usage_member()
                            : request_.reply.final_usage ? R"(,"usage":null)"
                                                         : "";
  const std::string prompt = request_.api == Api::kChat ? choices_.front().take_prompt_members() : "";
  return fmt::format(R"({{{},"choices":[{}]{}{}}})", heading_, choices, prompt, usage);
}

}  // namespace lorafleet::gateway
