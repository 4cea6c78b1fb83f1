// A checkpoint is taken only between an update and the next gradient, so it needs no gradient.
#include "scheduler/training/run.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <cmath>

#include "adapter/training/to_folder.h"
#include "base/json.h"
#include "base/mapped_file.h"
#include "scheduler/storage/refusal.h"

namespace lorafleet::scheduler {
namespace {

using namespace std::chrono_literals;
using OperationKind = messages::RunOperation::Kind;
using messages::OperationResult;
using messages::RunStatus;

constexpr uint64_t kStateChunkBytes = 4 << 20;
constexpr auto kCheckpointEvery = 30s;
constexpr int kWorkPerCheckpoint = 20;  // Checkpoints are further apart if they would take more of the time.
constexpr auto kIdleBeforeCheckpoint = 10s;
constexpr auto kPublishAgainAfter = 30s;
constexpr int64_t kHourS = 3600;

}  // namespace

TrainingRun::TrainingRun(RunContext& context, StoredRun stored)
    : context_(context),
      stored_(std::move(stored)),
      plan_(plan_training(context.spec, stored_.record.start.shape)),
      last_active_(context.now) {
  stored_.state_bytes = plan_.state_bytes();
}

bool TrainingRun::has_operations() const {
  return !has_ended() && (record().job || context_.records.has_operation(stored_.number, record().done + 1));
}

void TrainingRun::begin_copy() {
  copy_.emplace();
  copy_->done = record().checkpoint;
  copy_->updates = record().checkpoint_updates;
  next_checkpoint_ = context_.now + kCheckpointEvery;
  last_active_ = context_.now;
}

bool TrainingRun::plan(messages::RunWork& work, StepRoom& room) {
  Copy& copy = *copy_;
  if (copy.stage == Stage::kStarting) {
    work.start = record().start;
    return true;
  }
  if (copy.stage == Stage::kLoading) {
    const MappedFile file(context_.records.checkpoint_of(stored_));
    const uint64_t size = file.bytes().size();
    if (size != plan_.state_bytes() && size != plan_.weight_bytes())
      throw InputError("its checkpoint is damaged");
    work.offset = copy.offset;
    work.write.assign(reinterpret_cast<const char*>(&file.bytes()[copy.offset]),
                      std::min(kStateChunkBytes, size - copy.offset));
    copy.offset = copy.offset + work.write.size() < size ? copy.offset + work.write.size() : 0;
    return true;
  }
  if (copy.stage == Stage::kOperating && !copy.operation) {
    if (publishing_ || context_.now < paused_until_) return false;
    if (is_checkpoint_due()) {
      begin_reading();
    } else if (!begin_operation()) {
      return false;
    }
  }
  if (copy.stage == Stage::kReading) {
    work.offset = copy.offset;
    work.read_bytes = std::min(kStateChunkBytes, bytes_to_read() - copy.offset);
  } else if (copy.cutter) {
    work.loss = copy.operation->loss;
    work.pieces = copy.cutter->cut(room);
    return !work.pieces.empty();
  } else {
    work.update = {copy.operation->adam, copy.updates + 1};
  }
  return true;
}

// It finishes those that need no worker.
bool TrainingRun::begin_operation() {
  Copy& copy = *copy_;
  while (!has_ended()) {
    const int64_t number = copy.done + 1;
    copy.operation = record().job ? schedule_.operation(context_.records, stored_, number)
                                  : context_.records.operation(stored_.number, number);
    if (!copy.operation) return false;
    const OperationKind kind = copy.operation->kind;
    const bool has_rows = !copy.operation->sequences.empty();
    const bool is_needed =
        kind == OperationKind::kLearn || kind == OperationKind::kUpdate || number > record().done;
    if (!is_needed || kind == OperationKind::kRefused ||
        (!has_rows && (kind == OperationKind::kLearn || kind == OperationKind::kScore))) {
      finish_operation({.error = copy.operation->refusal});
      continue;
    }
    if (has_rows) copy.cutter.emplace(*copy.operation);
    if (kind == OperationKind::kSave || kind == OperationKind::kPublish) begin_reading();
    copy.has_gradient |= kind == OperationKind::kLearn;
    return true;
  }
  return false;
}

bool TrainingRun::is_checkpoint_due() const {
  if (copy_->has_gradient || copy_->updates == record().checkpoint_updates) return false;
  if (context_.now >= next_checkpoint_) return true;
  if (!record().job) return context_.now >= last_active_ + kIdleBeforeCheckpoint;
  const auto [epoch, within] = std::div(copy_->done + 1, operations_per_epoch(*record().job));
  return within == 0 && epoch < record().job->epochs;
}

void TrainingRun::begin_reading() {
  std::filesystem::remove(context_.records.unfinished_file(stored_));
  copy_->stage = Stage::kReading;
  copy_->offset = 0;
  copy_->read_since = context_.now;
}

uint64_t TrainingRun::bytes_to_read() const {
  return copy_->operation && copy_->operation->kind == OperationKind::kPublish ? plan_.weight_bytes()
                                                                               : plan_.state_bytes();
}

void TrainingRun::take(const messages::RunOutcome& outcome) {
  Copy& copy = *copy_;
  last_active_ = context_.now;
  if (!outcome.error.empty()) return fail(outcome.error + "; lower the learning rate");
  if (copy.stage == Stage::kStarting) {
    copy.stage = record().has_checkpoint ? Stage::kLoading : Stage::kOperating;
  } else if (copy.stage == Stage::kLoading) {
    if (copy.offset == 0) copy.stage = Stage::kOperating;
  } else if (copy.stage == Stage::kReading) {
    take_bytes(outcome.bytes);
  } else if (!copy.cutter) {
    ++copy.updates;
    copy.has_gradient = false;
    finish_operation({.gradient_norm = outcome.gradient_norm});
  } else {
    copy.cutter->take(outcome.logprobs);
    if (!copy.cutter->is_done()) return;
    OperationResult result = copy.cutter->result();
    const bool is_finite =
        std::isfinite(result.loss) &&
        std::ranges::all_of(result.logprobs, [](float value) { return std::isfinite(value); });
    if (!is_finite)
      return fail("the loss is not finite; lower the learning rate, or check the weights of the data");
    batch_loss_ = result.loss;
    finish_operation(std::move(result));
  }
}

void TrainingRun::take_bytes(const std::string& bytes) {
  const std::filesystem::path file = context_.records.unfinished_file(stored_);
  try {
    if (copy_->offset == 0) context_.room.require_spare(2 * bytes_to_read());
    append_to(file, bytes);
    copy_->offset += bytes.size();
    if (copy_->offset < bytes_to_read()) return;
    copy_->stage = Stage::kOperating;
    on_read();
  } catch (const std::exception& error) {
    copy_->stage = Stage::kOperating;
    on_save_failed(error);
  }
  std::filesystem::remove(file);
}

void TrainingRun::on_read() {
  Copy& copy = *copy_;
  RunRecords& records = context_.records;
  const std::filesystem::path file = records.unfinished_file(stored_);
  if (copy.operation && copy.operation->kind == OperationKind::kPublish) {
    publish(file, copy.operation->name, !record().job || record().job->activate);
    publishing_ = std::exchange(copy.operation, std::nullopt)->path;
    return;
  }
  if (!copy.has_gradient) records.set_checkpoint(stored_, file, copy.done, copy.updates);
  next_checkpoint_ =
      context_.now +
      std::max<Time::duration>(kCheckpointEvery, kWorkPerCheckpoint * (context_.now - copy.read_since));
  if (!copy.operation) return;
  context_.room.require_quota(record().tenant, plan_.state_bytes());
  records.save_state(
      record().tenant,
      {record().id, copy.operation->name, context_.now_s, plan_.shape, copy.updates, plan_.state_bytes()},
      file);
  finish_operation({.path = copy.operation->path});
}

// A run goes on without its checkpoint, and a job waits to publish, so a full disk loses no training.
void TrainingRun::on_save_failed(const std::exception& error) {
  const std::string reason = refusal({}, "cannot save the run's weights", error).message;
  if (copy_->operation && !record().job) return finish_operation({.error = reason});
  spdlog::warn("run {}: {}", record().id, reason);
  next_checkpoint_ = context_.now + kCheckpointEvery;
  paused_until_ = context_.now + kPublishAgainAfter;
  copy_->operation.reset();
}

void TrainingRun::publish(const std::filesystem::path& file, const std::string& name, bool activate) {
  const MappedFile state(file);
  const auto folder = std::make_shared<ScratchFolder>(context_.scratch);
  write_peft_folder(context_.spec, plan_,
                    {reinterpret_cast<const float*>(state.bytes().data()), static_cast<size_t>(plan_.floats)},
                    context_.base_name, folder->path());
  context_.publications.push_back({.run = record().id,
                                   .tenant = record().tenant,
                                   .name = name,
                                   .by = record().by,
                                   .activate = activate,
                                   .folder = folder});
}

void TrainingRun::on_published(const messages::CallReply& reply, const std::string& version) {
  OperationResult result{.kind = OperationKind::kPublish,
                         .path = std::exchange(publishing_, std::nullopt).value_or(""),
                         .version = version};
  if (reply.status != 200) result.error = reply.message;
  if (record().job && !result.error.empty()) {
    stored_.record.error = "waiting to add its version: " + result.error;
    paused_until_ = context_.now + kPublishAgainAfter;
    return context_.records.put(stored_);
  }
  if (copy_ && copy_->done == record().done) ++copy_->done;
  if (record().job) {
    stored_.record.version = version;
    stored_.record.error.clear();
    ++stored_.record.done;
    return end(RunStatus::kSucceeded);
  }
  store_result(result);
}

void TrainingRun::finish_operation(OperationResult result) {
  Copy& copy = *copy_;
  result.kind = copy.operation->kind;
  copy.cutter.reset();
  copy.operation.reset();
  if (++copy.done > record().done) return store_result(result);
  ++context_.board.replayed_operations;
}

// Usage goes first. If the scheduler stops between the two, the same report is made again and counts once.
void TrainingRun::store_result(const OperationResult& result) {
  StoredRun changed = stored_;
  const int64_t number = ++changed.record.done;
  const int64_t tokens = std::ssize(result.logprobs);
  if (tokens > 0) {
    const auto id_of = [&](int64_t operation) {
      return std::hash<std::string>()(fmt::format("{} {} {}", record().tenant, record().id, operation));
    };
    const messages::UsageKey key = {context_.now_s / kHourS * kHourS, record().tenant,
                                    record().job ? record().job->name : ""};
    const messages::UsageReport report = {.requests = {{id_of(number), {key, {.prompt_tokens = tokens}}}}};
    context_.usage.answer({.body = encode(messages::UsageCall(report))}, context_.now_s);
  }
  if (result.kind == OperationKind::kLearn) changed.record.trained_tokens += tokens;
  context_.records.put(changed, [&] {
    record().job ? store_point(result, number) : context_.records.put_result(stored_.number, number, result);
  });
  stored_ = std::move(changed);
  context_.board.tokens += tokens;
  context_.board.updates += result.kind == OperationKind::kUpdate ? 1 : 0;
}

void TrainingRun::store_point(const OperationResult& result, int64_t number) {
  RunRecords& records = context_.records;
  const int64_t step = steps_among(*record().job, number);
  if (result.kind == OperationKind::kUpdate)
    records.put_point(stored_.number, {step, context_.now_s, batch_loss_, rate_at(*record().job, step),
                                       result.gradient_norm});
  if (result.kind != OperationKind::kScore || result.logprobs.empty()) return;
  messages::RunPoint point = records.points(stored_.number, step + 1, 1).points.at(0);
  point.is_validated = true;
  point.validation_loss = result.loss;
  records.put_point(stored_.number, point);
}

void TrainingRun::fail(const std::string& reason) {
  spdlog::warn("training run {} failed: {}", record().id, reason);
  ++context_.board.failed_runs;
  stored_.record.error = reason;
  if (record().checkpoint > 0) {
    const std::filesystem::path file = context_.records.checkpoint_of(stored_);
    try {
      if (std::filesystem::file_size(file) != plan_.state_bytes()) throw InputError("it is damaged");
      context_.records.save_state(record().tenant,
                                  {record().id, "last", context_.now_s, plan_.shape,
                                   record().checkpoint_updates, plan_.state_bytes()},
                                  file);
      if (record().job) publish(file, record().job->name, false);
    } catch (const std::exception& error) {
      spdlog::error("cannot keep the last checkpoint of run {}: {}", record().id, error.what());
    }
  }
  end(RunStatus::kFailed);
}

void TrainingRun::end(RunStatus status) {
  StoredRun changed = stored_;
  changed.record.status = status;
  changed.record.used_s = context_.now_s;
  context_.room.even_if_full([&] { context_.records.put(changed); });
  stored_ = std::move(changed);
  copy_.reset();
}

}  // namespace lorafleet::scheduler
