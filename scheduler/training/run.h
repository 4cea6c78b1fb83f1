// One unfinished training run: takes its operations one by one through a replica, and stores what comes of
// them.
//
// A replica's copy may be lost at any time. The next one starts from the checkpoint, and repeats the
// operations since then. Those give the same bits on the CPU, and their results are not stored or counted
// again.
#pragma once

#include "adapter/training/plan.h"
#include "scheduler/request.h"
#include "scheduler/store/intake.h"
#include "scheduler/training/board.h"
#include "scheduler/training/pieces.h"
#include "scheduler/training/schedule.h"
#include "scheduler/usage/service.h"

namespace lorafleet::scheduler {

// What all runs share.
struct RunContext {
  const model::ModelSpec& spec;
  std::string base_name;
  RunRecords& records;
  DiskRoom& room;
  UsageService& usage;
  TrainingBoard& board;
  std::filesystem::path scratch;
  std::vector<Publication> publications;  // For the store.
  Time now;
  int64_t now_s = 0;
};

class TrainingRun {
 public:
  // Throws InputError if its shape cannot be trained.
  TrainingRun(RunContext& context, StoredRun stored);

  StoredRun& stored() { return stored_; }
  const messages::RunRecord& record() const { return stored_.record; }
  const model::TrainingPlan& plan() const { return plan_; }
  bool has_ended() const { return record().status != messages::RunStatus::kRunning; }
  bool has_operations() const;
  // Whether a new copy would have nothing to repeat.
  bool is_saved() const {
    return !copy_ || (!copy_->has_gradient && copy_->updates == record().checkpoint_updates);
  }
  Time last_active() const { return last_active_; }

  void begin_copy();
  void drop_copy() { copy_.reset(); }
  bool has_copy() const { return copy_.has_value(); }
  bool is_starting() const { return copy_ && copy_->stage == Stage::kStarting; }
  bool is_within_sequence() const { return copy_ && copy_->cutter && copy_->cutter->is_within_sequence(); }
  // Adds the copy's next work, and returns whether there is any. `take` must then get its outcome.
  bool plan(messages::RunWork& work, StepRoom& room);
  void take(const messages::RunOutcome& outcome);
  void on_published(const messages::CallReply& reply, const std::string& version);

  // Its last checkpoint stays: a job's as a version that is not active, and another's as the state "last".
  void fail(const std::string& reason);
  void end(messages::RunStatus status);

 private:
  enum class Stage : uint8_t { kStarting, kLoading, kOperating, kReading };

  struct Copy {
    Stage stage = Stage::kStarting;
    uint64_t offset = 0;  // In the state, while it loads or is read.
    int64_t done = 0;
    int64_t updates = 0;
    bool has_gradient = false;
    std::optional<messages::RunOperation> operation;  // Without one, it is read for a checkpoint.
    std::optional<PieceCutter> cutter;
    Time read_since;
  };

  bool begin_operation();
  bool is_checkpoint_due() const;
  void begin_reading();
  uint64_t bytes_to_read() const;
  void take_bytes(const std::string& bytes);
  void on_read();
  void publish(const std::filesystem::path& file, const std::string& name, bool activate);
  void finish_operation(messages::OperationResult result);
  void store_result(const messages::OperationResult& result);
  void store_point(const messages::OperationResult& result, int64_t number);
  void on_save_failed(const std::exception& error);

  RunContext& context_;
  StoredRun stored_;
  model::TrainingPlan plan_;
  JobSchedule schedule_;
  std::optional<Copy> copy_;
  std::optional<std::string> publishing_;  // The operation's `path`, while the store is at it.
  double batch_loss_ = 0;
  Time last_active_;
  Time next_checkpoint_;
  Time paused_until_;
};

}  // namespace lorafleet::scheduler
