// A sample goes through /v1/completions' own code, so it has a request's limits, usage and failover.
#include "gateway/training/sample_futures.h"

#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "gateway/routes/generate.h"
#include "gateway/training/tinker_wire.h"
#include "messages/random_id.h"

namespace lorafleet::gateway {
namespace {

constexpr int kMostSamplesOfTenant = 4096;
constexpr std::chrono::seconds kLongestPoll{20};
constexpr std::chrono::minutes kUnfetchedFor{10};

// The model's own defaults for sampling do not apply.
nlohmann::ordered_json completion_of(const Field& body, const ServedModel& model) {
  for (const char* key : {"topk_prompt_logprobs", "topk_sample_logprobs", "target_prompt_logprobs",
                          "prompt_alt_tokens_k", "prompt_logprobs_last_n"}) {
    if (body[key].present() && body[key].json() != 0)
      body[key].refuse("is not supported here; /v1/completions has the likeliest tokens");
  }
  std::vector<model::Token> prompt;
  const Field chunks = body["prompt"]["chunks"];
  for (size_t i = 0; i < chunks.size(model.context_length); ++i) {
    if (!chunks.item(i)["tokens"].present())
      chunks.item(i).refuse("is not text, and this API takes text alone");
    std::ranges::copy(chunks.item(i)["tokens"].tokens(model.vocab), std::back_inserter(prompt));
  }
  const Field settings = body["sampling_params"];
  nlohmann::ordered_json completion = {
      {"model", *body["sampling_session_id"].required().text()},
      {"prompt", prompt},
      {"n", body["num_samples"].integer(1, INT_MAX).value_or(1)},
      {"max_tokens", std::max<int64_t>(1, model.context_length - std::ssize(prompt))},
      {"temperature", 1},
      {"top_p", 1},
      {"top_k", -1},
      {"min_p", 0},
      {"repetition_penalty", 1},
      {"presence_penalty", 0},
      {"frequency_penalty", 0},
      {"logprobs", 0},
      {"logprobs_mode", "raw_logprobs"},
      {"return_token_ids", true},
      {"return_tokens_as_token_ids", true}};
  for (const char* key : {"max_tokens", "temperature", "top_p", "top_k", "seed"}) {
    if (settings[key].present()) completion[key] = settings[key].json();
  }
  if (const Field stop = settings["stop"]; stop.present()) {
    const bool has_ids = stop.is_list() && !stop.json().empty() && stop.json().front().is_number();
    completion[has_ids ? "stop_token_ids" : "stop"] = stop.json();
  }
  if (body["prompt_logprobs"].flag().value_or(false)) completion["prompt_logprobs"] = 0;
  return completion;
}

http::Response samples_response(const http::Outbox::Taken& reply) {
  if (reply.state != http::Outbox::State::kComplete) return ApiError(410, "the sample was lost").response();
  const auto [status, body] = http::parse_own_response(reply.bytes);
  const nlohmann::json completion = nlohmann::json::parse(body);
  if (status == 429 || status == 503) return ApiError(410, completion.at("error").at("message")).response();
  if (status != 200)
    return json_response(nlohmann::json{{"error", completion.at("error").at("message")},
                                        {"category", status < 500 ? "user" : "server"}}
                             .dump());
  TinkerSamples samples{.cached_tokens =
                            completion.at("usage").at("prompt_tokens_details").at("cached_tokens")};
  for (const nlohmann::json& choice : completion.at("choices"))
    samples.sequences.push_back({choice.at("finish_reason") == "length", choice.at("token_ids"),
                                 choice.at("logprobs").at("token_logprobs")});
  // Each item has the prompt's token alone.
  for (const nlohmann::json& item : completion.at("choices").at(0).value("prompt_logprobs", nlohmann::json()))
    samples.prompt_logprobs.push_back(item.is_null() ? NAN : item.front().at("logprob").get<float>());
  return {.content_type = kProtobufType, .body = write_samples(samples)};
}

}  // namespace

http::Response still_running_response() {
  return {.status = 408, .content_type = "application/json", .body = R"({"queue_state":"active"})"};
}

SampleFutures::SampleFutures() {
  tasks_.start(1);
  tasks_.repeat(std::chrono::seconds(1), [this] { answer_waiters(); });
}

std::string SampleFutures::start(const Services& services, const Call& call, const Field& body) {
  const Key key = {call.caller.tenant, messages::random_id(kSampleIdPrefix)};
  Call own{.request = {.method = "POST", .body = completion_of(body, *services.model).dump()},
           .arrival = call.arrival,
           .caller = call.caller,
           .trace = call.trace};
  const auto outbox = std::make_shared<http::Outbox>(
      0, [this, key](http::Outbox::State) { tasks_.post([this, key] { on_completed(key); }); });
  {
    const std::scoped_lock lock(mutex_);
    if (std::distance(futures_.lower_bound({key.first, ""}), futures_.lower_bound({key.first, "~"})) >=
        kMostSamplesOfTenant)
      throw ApiError(429,
                     fmt::format("{} of this tenant's samples have not been fetched", kMostSamplesOfTenant));
    futures_[key] = {outbox, call.arrival};
  }
  own.exchange = std::make_shared<http::Exchange>(outbox, http::Framing{});
  own.resume = resume_among_jobs(services, key.first, own.exchange);
  own.resume([&services, own] { complete_text(services, own); });
  return key.second;
}

// A sample that was turned away is answered at the next tick, so that the SDK does not try again at once.
void SampleFutures::on_completed(const Key& key) {
  std::unique_lock lock(mutex_);
  if (!futures_.contains(key) || !futures_.at(key).completion) return;
  const std::shared_ptr<http::Outbox> completion = std::move(futures_.at(key).completion);
  lock.unlock();
  http::Response response;
  try {
    response = samples_response(completion->take());
  } catch (const std::exception& error) {
    response = json_response(nlohmann::json{{"error", error.what()}, {"category", "server"}}.dump());
  }
  lock.lock();
  Future& future = futures_.at(key);
  future.result = std::move(response);
  if (!future.waiter || future.result->status != 200) return;
  future.waiter->reply(*future.result);
  futures_.erase(key);
}

void SampleFutures::fetch(const std::string& id, const Call& call) {
  const std::scoped_lock lock(mutex_);
  const auto found = futures_.find({call.caller.tenant, id});
  if (found == futures_.end()) throw ApiError(410, "this gateway does not have that sample");
  Future& future = found->second;
  if (future.result && future.result->status == 200) {
    call.exchange->reply(*future.result);
    futures_.erase(found);
    return;
  }
  future.last_asked = call.arrival;
  future.waiter = call.exchange;
}

void SampleFutures::answer_waiters() {
  const Time now = Time::clock::now();
  const std::scoped_lock lock(mutex_);
  for (auto next = futures_.begin(); next != futures_.end();) {
    Future& future = next->second;
    const bool is_answered = future.waiter && future.result;
    if (future.waiter && (is_answered || now - future.last_asked >= kLongestPoll))
      std::exchange(future.waiter, nullptr)->reply(future.result.value_or(still_running_response()));
    const bool is_abandoned = now - future.last_asked >= kUnfetchedFor;
    if (is_abandoned && future.completion) future.completion->detach();  // That cancels the request.
    next = is_answered || is_abandoned ? futures_.erase(next) : std::next(next);
  }
}

}  // namespace lorafleet::gateway
