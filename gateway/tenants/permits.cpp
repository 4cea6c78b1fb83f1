// A request sets aside the tokens that it may use, and says at its end what it did use.
#include "gateway/tenants/permits.h"

#include <fmt/format.h>

#include <algorithm>

#include "gateway/reply/generation.h"

namespace lorafleet::gateway {
namespace {

// An open-ended choice may run to the end of the context, but few do.
constexpr int kTokensOfOpenEndedChoice = 256;
constexpr std::chrono::seconds kLongestWaitOfLine{10};

int64_t tokens_to_set_aside(const GenerationRequest& request) {
  int64_t tokens = 0;
  for (const Prompt& prompt : request.prompts) {
    tokens += std::ssize(prompt.tokens) +
              int64_t{request.n} * (request.open_ended ? std::min(prompt.max_tokens, kTokensOfOpenEndedChoice)
                                                       : prompt.max_tokens);
  }
  return tokens;
}

ApiError over_limit(const std::string& reason, Time::duration wait) {
  const int64_t seconds = std::chrono::ceil<std::chrono::seconds>(wait).count();
  return ApiError(429, fmt::format("{}; try again in {} s", reason, seconds)).retry_after(seconds);
}

}  // namespace

void fit_to_token_limit(GenerationRequest& request, const Caller& caller) {
  const std::optional<int64_t> limit = caller.limits.tokens_per_minute;
  if (!limit) return;
  int64_t left = *limit;
  for (const Prompt& prompt : request.prompts) left -= std::ssize(prompt.tokens);
  const int64_t for_each_choice =
      std::max<int64_t>({left / (request.n * std::ssize(request.prompts)), request.sampling.min_tokens, 1});
  for (Prompt& prompt : request.prompts) {
    if (request.open_ended)
      prompt.max_tokens = static_cast<int>(std::min<int64_t>(prompt.max_tokens, for_each_choice));
    left -= int64_t{request.n} * prompt.max_tokens;
  }
  if (left >= 0) return;
  throw ApiError(
      400,
      fmt::format(
          "the request may take {} tokens, and the tenant {} has a limit of {} tokens a minute; lower "
          "max_tokens or n, or shorten the prompt",
          *limit - left, caller.tenant, *limit),
      "max_tokens");
}

void Bars::add(const Caller& caller, Time until, const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  bars_[caller.tenant] = {caller.limits.requests_per_minute, until, reason};
}

std::optional<ApiError> Bars::objection_to(const Caller& caller, Time now) const {
  const std::scoped_lock lock(mutex_);
  const auto found = bars_.find(caller.tenant);
  if (found == bars_.end()) return std::nullopt;
  const Bar& bar = found->second;
  if (bar.until <= now || bar.requests_per_minute != caller.limits.requests_per_minute) return std::nullopt;
  return over_limit(bar.reason, bar.until - now);
}

bool Permits::are_needed_by(const Caller& caller) {
  return caller.limits.requests_per_minute || caller.limits.tokens_per_minute ||
         caller.limits.concurrent_requests;
}

void Permits::ask(const std::shared_ptr<Generation>& generation, Time now) {
  const Origin& origin = generation->origin();
  const config::TenantLimits& limits = origin.caller.limits;
  const messages::AskPermit question{
      .id = generation->id_of(0),
      .tenant = origin.caller.tenant,
      .limits = {limits.requests_per_minute.value_or(0), limits.tokens_per_minute.value_or(0),
                 limits.concurrent_requests.value_or(0)},
      .tokens = tokens_to_set_aside(generation->request()),
      .background = origin.background};
  permits_[question.id] = {generation, question, origin.background ? State::kInLine : State::kAsked, now};
  if (!origin.background) return send_(question);
  std::deque<messages::RequestId>& waiting = lines_[question.tenant].waiting;
  waiting.push_back(question.id);
  if (lines_[question.tenant].ask_again <= now) ask_for_first_line(question.tenant);
}

void Permits::ask_for_first_line(const std::string& tenant) {
  const auto lines = lines_.find(tenant);
  if (lines == lines_.end()) return;
  for (auto& waiting = lines->second.waiting; !waiting.empty(); waiting.pop_front()) {
    const auto first = permits_.find(waiting.front());
    if (first == permits_.end() || first->second.state == State::kGranted) continue;
    if (std::exchange(first->second.state, State::kAsked) == State::kInLine) send_(first->second.question);
    return;
  }
  lines_.erase(lines);
}

std::optional<Permits::Verdict> Permits::on_reply(const messages::PermitReply& reply, Time now) {
  const auto found = permits_.find(reply.id);
  if (found == permits_.end()) return std::nullopt;
  Permit& permit = found->second;
  const std::chrono::milliseconds wait(reply.wait_ms);
  if (reply.refusal.empty()) {
    permit.state = State::kGranted;
    if (permit.question.background) ask_for_first_line(permit.question.tenant);
    return Verdict{permit.generation};
  }
  if (permit.question.background) {
    permit.state = State::kInLine;
    lines_[permit.question.tenant].ask_again = now + wait;
    return std::nullopt;
  }
  if (reply.bars_all) bars_.add(permit.generation->origin().caller, now + wait, reply.refusal);
  return Verdict{permits_.extract(found).mapped().generation, over_limit(reply.refusal, wait)};
}

void Permits::give_back(const Generation& generation) {
  const auto ended = permits_.extract(generation.id_of(0));
  if (!ended) return;
  const Permit& permit = ended.mapped();
  const Tally used = generation.tally();
  if (permit.state != State::kInLine)
    send_(messages::ReturnPermit{permit.question.id, used.prompt + used.generated - permit.question.tokens});
  ask_for_first_line(permit.question.tenant);
}

void Permits::on_link_up() {
  for (auto& [id, permit] : permits_) {
    permit.question.resumed = permit.state == State::kGranted;
    if (permit.state != State::kInLine) send_(permit.question);
  }
}

std::vector<Permits::Verdict> Permits::tick(Time now) {
  std::vector<Verdict> given_up;
  for (auto next = lines_.begin(); next != lines_.end();) {
    const auto& [tenant, lines] = *next++;
    for (const messages::RequestId id : lines.waiting) {
      const auto line = permits_.find(id);
      if (line != permits_.end() && line->second.state == State::kInLine &&
          now - line->second.since > kLongestWaitOfLine)
        given_up.push_back(
            {permits_.extract(line).mapped().generation, ApiError(429, "the tenant is at a limit")});
    }
    if (lines.ask_again <= now) ask_for_first_line(std::string(tenant));
  }
  return given_up;
}

}  // namespace lorafleet::gateway
