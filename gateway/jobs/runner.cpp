// One call for lines always waits at the scheduler, so its failure tells that the epoch and its leases have
// ended. One commit is under way at a time, and takes all that finished during the one before.
#include "gateway/jobs/runner.h"

#include <spdlog/spdlog.h>

#include <thread>

#include "gateway/jobs/lines.h"
#include "gateway/routes/table.h"
#include "gateway/tenants/keyring.h"

namespace lorafleet::gateway {
namespace {

std::optional<messages::AdapterVersion> version_of(const std::optional<messages::jobs::AloneAdapter>& alone) {
  if (!alone) return std::nullopt;
  return {{.digest = alone->digest,
           .summary = {.vocab = alone->vocab,
                       .text_files = alone->text_files,
                       .text_digest = alone->text_digest,
                       .own_tokens = alone->own_tokens,
                       .task = alone->task}}};
}

namespace jobs = messages::jobs;
using messages::CallReply;
using messages::kChunkBytes;
using messages::ServiceCall;

constexpr std::chrono::seconds kTick{1};

ServiceCall call_of(jobs::Call::Body body) {
  return {.service = ServiceCall::Service::kJobs, .body = encode(jobs::Call{.body = std::move(body)})};
}

jobs::Result retry_of(const jobs::LeasedLine& line) {
  return {.job = line.job, .number = line.number, .kind = jobs::Result::Kind::kRetry};
}

// The reply has been framed as for a connection.
jobs::Result read_reply(const jobs::LeasedLine& line, const http::Outbox::Taken& reply) {
  if (reply.state != http::Outbox::State::kComplete) return retry_of(line);
  const auto [status, body] = http::parse_own_response(reply.bytes);
  try {
    return result_of(line, status, body);
  } catch (const std::exception& error) {
    return result_of(line, 500, ApiError(500, error.what()).json());
  }
}

// Hands the line to its route, as the dispatcher hands it a client's request.
void serve(const Services& services, jobs::LeasedLine line, const std::shared_ptr<http::Exchange>& exchange) {
  const auto resume = resume_among_jobs(services, line.tenant, exchange);
  resume([&services, line = std::move(line), exchange, resume] {
    const jobs::Pin& pin = line.pin;
    if (pin.error_status >= 500) throw ApiError(pin.error_status, pin.error);
    if (pin.needs_key && !services.keys.has_key_of(line.tenant)) throw ApiError(503, "the tenant has no key");
    Call call{
        .request = {.method = "POST", .path = line.endpoint, .body = body_to_run(line, services.settings)},
        .exchange = exchange,
        .arrival = Time::clock::now(),
        .resume = resume,
        .caller = services.keys.caller_for(line.tenant),
        .trace = id_of(line),
        .background = true};
    if (pin.error_status != 0) throw ApiError(pin.error_status, pin.error);
    call.pinned = [pin](const ModelChoice&) {
      return ResolvedAdapters{
          .adapters = pin.adapters, .versions = pin.versions, .alone = version_of(pin.alone)};
    };
    const auto route = std::ranges::find(api_routes(), line.endpoint, &Route::path);
    if (route == api_routes().end()) throw ApiError(503, "this gateway lacks the job's endpoint");
    route->serve(services, call);
  });
}

}  // namespace

void JobRunner::start() {
  if (services_.settings.job_concurrency == 0) return;
  const auto tick = [this] { services_.link.post([this](Relay& relay, Time now) { on_tick(relay, now); }); };
  ticker_.start(1);
  ticker_.repeat(kTick, tick);
  tick();
}

void JobRunner::on_tick(Relay& relay, Time now) {
  for (Result& result : std::exchange(resting_, {})) results_.push_back(std::move(result));
  commit(relay);
  ask_for_lines(relay, now);
}

void JobRunner::ask_for_lines(Relay& relay, Time now) {
  if (std::exchange(asking_, true)) return;
  const jobs::Lease lease{.capacity = services_.draining ? 0 : services_.settings.job_concurrency,
                          .max_line_bytes = static_cast<int64_t>(services_.settings.max_body_bytes),
                          .has_keys_file = services_.settings.api_keys.has_value()};
  const auto on_answer = [this, &relay](const CallReply& reply) {
    asking_ = false;
    try {
      if (reply.status == 200) {
        on_lines(messages::decode<messages::jobs::Answer>(reply.bytes));
        commit(relay);
        return ask_for_lines(relay, Time::clock::now());
      }
      if (reply.status != 503) throw InputError(reply.message);
      drop(std::nullopt);
    } catch (const std::exception& error) {
      spdlog::error("cannot lease the lines of jobs: {}", error.what());
    }
  };
  relay.call(call_of(lease), on_answer, now);
}

void JobRunner::on_lines(jobs::Answer answer) {
  for (const std::string& job : answer.dropped_jobs) drop(job);
  for (Line& piece : answer.lines) {
    if (arriving_) piece.text = std::move(std::exchange(arriving_, std::nullopt)->text) + piece.text;
    if (piece.more) {
      arriving_ = std::move(piece);
    } else if (services_.draining) {
      results_.push_back(retry_of(piece));
    } else {
      run(std::move(piece));
    }
  }
}

void JobRunner::run(Line line) {
  const uint64_t attempt = ++last_attempt_;
  const auto reply =
      std::make_shared<http::Outbox>(0, [this, &link = services_.link, attempt](http::Outbox::State) {
        link.post([this, attempt](Relay& relay, Time) {
          on_reply(attempt);
          commit(relay);
        });
      });
  std::string text = std::exchange(line.text, {});
  attempts_.emplace(attempt, Attempt{line, reply});
  line.text = std::move(text);
  serve(services_, std::move(line), std::make_shared<http::Exchange>(reply, http::Framing{}));
}

void JobRunner::on_reply(uint64_t attempt) {
  const auto ended = attempts_.extract(attempt);
  if (!ended) return;
  Result result = read_reply(ended.mapped().line, ended.mapped().reply->take());
  if (result.kind == Result::Kind::kRetry) return resting_.push_back(std::move(result));
  results_.push_back(std::move(result));
}

void JobRunner::commit(const Relay& relay) {
  if (committing_ || !relay.linked() || (!commit_ && results_.empty())) return;
  if (!commit_) commit_ = next_commit();
  committing_ = true;
  // A line whose result is stored never runs again, so a crash must not lose its usage after that.
  services_.link.after_usage_is_stored([this](Relay& later, Time now) { send_commit(later, now); });
}

void JobRunner::send_commit(Relay& relay, Time now) {
  committing_ = commit_ && relay.linked();
  if (!committing_) return;
  const auto on_answer = [this, &relay](const CallReply& reply) {
    committing_ = false;
    if (reply.status == 200) {
      commit_.reset();
      refused_ = false;
      return commit(relay);
    }
    if (reply.status != 503 && !std::exchange(refused_, true))
      spdlog::warn("jobs wait until the scheduler can store their results: {}", reply.message);
  };
  relay.call(call_of(*commit_), on_answer, now);
}

jobs::Commit JobRunner::next_commit() {
  jobs::Commit commit;
  for (size_t room = kChunkBytes; room > 0 && !results_.empty();) {
    const Result& whole = results_.front();
    const Result& piece = commit.results.emplace_back(
        Result{.job = whole.job,
               .number = whole.number,
               .kind = whole.text.size() - taken_bytes_ > room ? Result::Kind::kPiece : whole.kind,
               .offset = static_cast<int64_t>(taken_bytes_),
               .text = whole.text.substr(taken_bytes_, room),
               .tokens = whole.tokens});
    room -= piece.text.size();
    taken_bytes_ = piece.kind == Result::Kind::kPiece ? taken_bytes_ + piece.text.size() : 0;
    if (piece.kind != Result::Kind::kPiece) results_.pop_front();
  }
  return commit;
}

// The scheduler ignores the results of one job that are still to be sent.
void JobRunner::drop(const std::optional<std::string>& job) {
  if (arriving_ && (!job || arriving_->job == job)) arriving_.reset();
  std::erase_if(attempts_, [&](const auto& entry) {
    if (job && entry.second.line.job != job) return false;
    entry.second.reply->detach();  // As when a client hangs up, the request is cancelled.
    return true;
  });
  if (job) return;
  resting_.clear();
  results_.clear();
  taken_bytes_ = 0;
  commit_.reset();
}

}  // namespace lorafleet::gateway
