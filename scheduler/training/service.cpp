// Answers gateways' calls about runs, and keeps the runs going.
#include "scheduler/training/service.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>

#include "base/json.h"
#include "scheduler/storage/refusal.h"
#include "scheduler/storage/sqlite.h"
#include "scheduler/store/versions.h"

namespace lorafleet::scheduler {
namespace {

using messages::RunAnswer;

constexpr int kMostRunsOfTenant = 64;
constexpr int64_t kMostOperationsAhead = 4096;
constexpr uint64_t kMostQueuedBytes = uint64_t{1} << 30;
constexpr size_t kMostWaitersOfTenant = 4096;
constexpr std::chrono::seconds kLongestWait{20};
constexpr int64_t kAbandonedAfterS = 24 * 3600;

int longest_of(std::span<const messages::TrainingSequence> sequences, int at_least) {
  for (const messages::TrainingSequence& sequence : sequences)
    at_least = std::max<int>(at_least, sequence.tokens.size());
  return at_least;
}

std::string why_ended(const messages::RunRecord& record) {
  return record.status == messages::RunStatus::kFailed ? "the run has failed: " + record.error
                                                       : "the run has ended";
}

}  // namespace

TrainingService::TrainingService(std::filesystem::path data_dir, BaseModel base, Store& store)
    : data_dir_(std::move(data_dir)), base_(std::move(base)), store_(store) {
  try {
    if (exists(data_dir_ / kTrainingFile)) open();
  } catch (const DamagedFileError& error) {
    damage_ = error.what();
  } catch (const SQLite::Exception& error) {
    damage_ = error.what();
  }
  if (damage_.empty()) return;
  runs_.clear();
  spdlog::error("training is off, since {} cannot be read: {}. Move it away, and restart",
                (data_dir_ / kTrainingFile).string(), damage_);
}

void TrainingService::open() {
  records_.emplace(data_dir_, store_.room());
  context_.emplace(RunContext{base_.spec,
                              base_.adapters.name,
                              *records_,
                              store_.room(),
                              store_.usage(),
                              board_,
                              store_.content().scratch(),
                              {},
                              now_,
                              now_s_});
  for (StoredRun& stored : records_->running()) {
    try {
      runs_.push_back(std::make_shared<TrainingRun>(*context_, stored));
    } catch (const InputError& error) {
      spdlog::error("training run {} waits, since it does not fit this model: {}", stored.record.id,
                    error.what());
    }
  }
}

TrainingService::Actions TrainingService::take(const TrainingEvent& event, Time now, int64_t now_s) {
  now_ = now;
  now_s_ = now_s;
  if (started_s_ == 0) started_s_ = now_s;
  if (context_) std::tie(context_->now, context_->now_s) = std::pair(now, now_s);
  try {
    if (const auto* call = std::get_if<GatewayCall>(&event)) on_call(*call);
    if (const auto* joined = std::get_if<ReplicaJoined>(&event))
      replicas_.add(joined->replica, joined->registration);
    if (const auto* news = std::get_if<ReplicaNews>(&event)) replicas_.on_news(news->replica, news->news);
    if (const auto* left = std::get_if<PeerLeft>(&event)) on_left(left->peer);
    if (const auto* published = std::get_if<Published>(&event)) on_published(*published);
    if (std::holds_alternative<std::monostate>(event)) end_abandoned_runs();
    std::erase_if(runs_, [](const SharedRun& run) { return run->has_ended(); });
    actions_.to_batchers = replicas_.advance(runs_, board_, now);
    answer_waiters();
  } catch (const std::exception& error) {
    spdlog::error("cannot use {}: {}", kTrainingFile, error.what());
  }
  if (context_) actions_.to_store = std::exchange(context_->publications, {});
  return std::exchange(actions_, {});
}

void TrainingService::on_call(const GatewayCall& call) try {
  if (!damage_.empty())
    throw StatusError(503, fmt::format("the scheduler cannot read its {}; its log says why", kTrainingFile));
  if (!context_) open();
  const auto decoded = messages::decode<messages::RunCall>(call.call.body);
  const Caller caller = {call.gateway, call.call.call, decoded.tenant};
  if (const auto answered = std::visit([&](const auto& body) { return answer(caller, body); }, decoded.body))
    reply(caller, *answered);
} catch (const std::exception& error) {
  messages::CallReply refused = refusal(call.call.call, "cannot use the store of training runs", error);
  if (dynamic_cast<const InputError*>(&error) != nullptr) refused.message = error.what();
  actions_.to_gateways.emplace_back(call.gateway, std::move(refused));
}

void TrainingService::reply(const Caller& caller, const RunAnswer& answer) {
  actions_.to_gateways.emplace_back(
      caller.gateway, messages::CallReply{.call = caller.call, .status = 200, .bytes = encode(answer)});
}

SharedRun TrainingService::find_running(const std::string& tenant, const std::string& id) const {
  const auto found = std::ranges::find_if(
      runs_, [&](const SharedRun& run) { return run->record().id == id && run->record().tenant == tenant; });
  return found == runs_.end() || (*found)->has_ended() ? nullptr : *found;
}

StoredRun TrainingService::find(const std::string& tenant, const std::string& id) {
  std::optional<StoredRun> found = records_->find(tenant, id);
  if (!found || found->record.status == messages::RunStatus::kDraft)
    throw NotFoundError(fmt::format("the run {} does not exist", in_quotes(id)));
  return std::move(*found);
}

std::optional<RunAnswer> TrainingService::answer(const Caller& caller, const messages::CreateRun& call) {
  if (const auto existing = records_->find(caller.tenant, call.record.id))
    return RunAnswer{.runs = {existing->record}};
  const auto is_own = [&](const SharedRun& run) { return run->record().tenant == caller.tenant; };
  const auto own =
      std::ranges::count_if(runs_, is_own) +
      std::ranges::count_if(drafts_, [&](const auto& entry) { return is_own(entry.second.run); });
  if (own >= kMostRunsOfTenant)
    throw StatusError(
        429, fmt::format(
                 "{} of this tenant's training runs are unfinished, which is the limit; cancel or finish one",
                 own));
  messages::RunRecord record = call.record;
  if (record.job) check_name(record.job->name);
  record.tenant = caller.tenant;
  record.created_s = record.used_s = now_s_;
  const SharedRun run = start_run(std::move(record), call);
  if (run->record().job) {
    drafts_[run->record().id] = {caller.gateway, run};
  } else {
    run->stored().record.status = messages::RunStatus::kRunning;
    records_->put(run->stored());
    runs_.push_back(run);
  }
  return RunAnswer{.runs = {run->record()}};
}

// As a draft, so that a crash leaves no run without its first weights.
SharedRun TrainingService::start_run(messages::RunRecord record, const messages::CreateRun& call) {
  std::vector<float> weights;
  std::optional<std::pair<messages::SavedState, std::filesystem::path>> saved;
  if (!call.from_digest.empty()) {
    const model::MappedAdapter files = store_.content().open(call.from_digest);
    const model::Adapter adapter = read_adapter(base_.spec, files.files(), base_.adapters);
    record.start.shape = shape_to_continue(base_.spec, adapter);
    weights = weights_to_continue(plan_training(base_.spec, record.start.shape), adapter);
  } else if (!call.from_run.empty()) {
    saved = records_->state(record.tenant, call.from_run, call.from_state);
    record.start.shape = saved->first.shape;
  }
  auto run = std::make_shared<TrainingRun>(*context_, StoredRun{.record = std::move(record)});
  if (const std::string reason = replicas_.misfit(run->plan(), 1); !reason.empty()) throw InputError(reason);
  store_.room().require_quota(run->record().tenant, run->plan().state_bytes());
  store_.room().require_spare(2 * run->plan().state_bytes());
  StoredRun& stored = run->stored();
  records_->put(stored);
  if (saved && call.with_optimizer) {
    records_->set_checkpoint(stored, saved->second, 0, saved->first.updates);
  } else if (saved || !weights.empty()) {
    const std::optional<MappedFile> state = saved ? std::optional(MappedFile(saved->second)) : std::nullopt;
    const std::span<const std::byte> bytes = state ? state->bytes() : std::as_bytes(std::span(weights));
    const std::filesystem::path file = records_->unfinished_file(stored);
    append_to(file, {reinterpret_cast<const char*>(bytes.data()),
                     std::min<size_t>(bytes.size(), run->plan().weight_bytes())});
    records_->set_checkpoint(stored, file, 0, 0);
    std::filesystem::remove(file);
  }
  return run;
}

std::optional<RunAnswer> TrainingService::answer(const Caller& caller, const messages::AddExamples& call) {
  const auto found = drafts_.find(call.run);
  if (found == drafts_.end() || found->second.gateway != caller.gateway)
    throw StatusError(503, "the link to the scheduler broke; create the job again");
  const SharedRun run = found->second.run;
  StoredRun changed = run->stored();
  messages::RunRecord& record = changed.record;
  record.longest = longest_of(call.sequences, record.longest);
  if (const std::string reason = replicas_.misfit(run->plan(), record.longest); !reason.empty())
    throw InputError(reason);
  std::vector<std::string> encoded;
  uint64_t bytes = 0;
  for (const messages::TrainingSequence& sequence : call.sequences)
    bytes += encoded.emplace_back(encode(sequence)).size();
  store_.room().require_quota(caller.tenant, bytes);
  store_.room().require_spare(bytes);
  record.job->example_bytes += bytes;
  int64_t& count = call.for_validation ? record.job->validation_examples : record.job->examples;
  const int64_t first = std::exchange(count, count + std::ssize(encoded));
  if (call.last) record.status = messages::RunStatus::kRunning;
  records_->put(changed, [&] {
    for (int64_t index = first; index < count; ++index)
      records_->put_example(changed.number, call.for_validation ? -index - 1 : index, encoded[index - first]);
  });
  run->stored() = std::move(changed);
  if (call.last) {
    runs_.push_back(run);
    drafts_.erase(found);
  }
  return RunAnswer{.runs = {run->stored().record}};
}

std::optional<RunAnswer> TrainingService::answer(const Caller& caller, const messages::AddOperation& call) {
  const SharedRun run = find_running(caller.tenant, call.run);
  if (!run) throw InputError(why_ended(find(caller.tenant, call.run).record));
  StoredRun changed = run->stored();
  messages::RunRecord& record = changed.record;
  if (record.job) throw InputError("a fine-tuning job takes no operations");
  if (call.number <= record.done || records_->has_operation(changed.number, call.number)) return RunAnswer{};
  const bool is_next = call.number == record.done + 1;
  if (!is_next && (call.number > record.done + kMostOperationsAhead ||
                   records_->queued_bytes(changed.number) > kMostQueuedBytes))
    throw StatusError(429, "too many of this run's operations wait; send this one again later");
  messages::RunOperation operation = call.operation;
  const int longest = longest_of(operation.sequences, record.longest);
  std::string reason = longest > record.longest ? replicas_.misfit(run->plan(), longest) : "";
  if (operation.kind == messages::RunOperation::Kind::kSave && !operation.overwrite &&
      std::ranges::count(records_->states(caller.tenant, call.run), operation.name,
                         &messages::SavedState::name) > 0)
    reason = fmt::format("the run has a saved state {} already; give another name, or overwrite it",
                         in_quotes(operation.name));
  if (reason.empty()) {
    record.longest = longest;
  } else {
    operation = {.refusal = reason};
  }
  store_.room().require_quota(caller.tenant,
                              operation.sequences.empty() ? 0 : records_->queued_bytes(changed.number));
  store_.room().require_spare(0);
  record.used_s = now_s_;
  records_->put(changed, [&] { records_->put_operation(changed.number, call.number, operation); });
  run->stored() = std::move(changed);
  return RunAnswer{};
}

std::optional<RunAnswer> TrainingService::answer(const Caller& caller, const messages::AwaitResult& call) {
  find(caller.tenant, call.run);
  const auto is_own = [&](const Waiter& waiter) { return waiter.caller.tenant == caller.tenant; };
  if (static_cast<size_t>(std::ranges::count_if(waiters_, is_own)) >= kMostWaitersOfTenant)
    throw StatusError(429, "too many of this tenant's calls wait for results");
  waiters_.push_back({caller, call, now_ + kLongestWait});
  return std::nullopt;
}

void TrainingService::answer_waiters() {
  std::erase_if(waiters_, [this](const Waiter& waiter) {
    const SharedRun run = find_running(waiter.caller.tenant, waiter.wanted.run);
    RunAnswer answer;
    if (run && run->record().done < waiter.wanted.number) {
      if (now_ < waiter.until) return false;
    } else {
      const StoredRun stored = find(waiter.caller.tenant, waiter.wanted.run);
      const bool was_done = waiter.wanted.number <= stored.record.done;
      answer.result = records_->result(stored.number, waiter.wanted.number)
                          .value_or(messages::OperationResult{
                              .error = was_done ? "the result is no longer kept" : why_ended(stored.record)});
    }
    reply(waiter.caller, answer);
    return true;
  });
}

std::optional<RunAnswer> TrainingService::answer(const Caller& caller, const messages::RunCommand& call) {
  using Verb = messages::RunCommand::Verb;
  if (call.verb == Verb::kListStates) return RunAnswer{.states = records_->states(caller.tenant, call.run)};
  if (call.verb == Verb::kDeleteState) {
    records_->delete_state(caller.tenant, call.run, call.state);
    return RunAnswer{};
  }
  if (call.verb == Verb::kFinish) {
    for (const SharedRun& run : runs_) {
      const messages::RunRecord& record = run->record();
      if (record.tenant == caller.tenant && record.id.starts_with(call.run) && !run->has_operations())
        run->end(messages::RunStatus::kSucceeded);
    }
    return RunAnswer{};
  }
  if (call.verb == Verb::kCancel) {
    if (const auto draft = drafts_.find(call.run);
        draft != drafts_.end() && draft->second.gateway == caller.gateway) {
      records_->erase(drafts_.extract(draft).mapped().run->stored());
      return RunAnswer{};
    }
    if (const SharedRun run = find_running(caller.tenant, call.run))
      run->end(messages::RunStatus::kCancelled);
  }
  const StoredRun stored = find(caller.tenant, call.run);
  return RunAnswer{.runs = {stored.record}, .points = records_->points(stored.number, INT64_MAX, 1).points};
}

std::optional<RunAnswer> TrainingService::answer(const Caller& caller, const messages::ListRuns& call) {
  return records_->list(caller.tenant, call);
}

std::optional<RunAnswer> TrainingService::answer(const Caller& caller, const messages::ListPoints& call) {
  const StoredRun stored = find(caller.tenant, call.run);
  RunAnswer answer = records_->points(stored.number, call.before, call.limit);
  answer.runs = {stored.record};
  return answer;
}

void TrainingService::on_published(const Published& published) {
  if (const SharedRun run = find_running(published.tenant, published.run))
    return run->on_published(published.reply, published.version);
  // The last checkpoint of a failed job, or the result of one that was cancelled too late.
  StoredRun stored = find(published.tenant, published.run);
  if (published.version.empty() || !stored.record.job) return;
  stored.record.version = published.version;
  records_->put(stored);
  if (!records_->states(published.tenant, published.run).empty())
    records_->delete_state(published.tenant, published.run, "last");
}

void TrainingService::on_left(messages::Epoch peer) {
  replicas_.remove(peer);
  std::erase_if(waiters_, [peer](const Waiter& waiter) { return waiter.caller.gateway == peer; });
  std::erase_if(drafts_, [&](const auto& entry) {
    if (entry.second.gateway == peer) records_->erase(entry.second.run->stored());
    return entry.second.gateway == peer;
  });
}

// The time that the scheduler was down does not count.
void TrainingService::end_abandoned_runs() {
  for (const SharedRun& run : runs_) {
    if (now_s_ - std::max(started_s_, run->record().used_s) >= kAbandonedAfterS && !run->has_ended() &&
        !run->has_operations())
      run->fail("it was given no operation for a day");
  }
}

}  // namespace lorafleet::scheduler
