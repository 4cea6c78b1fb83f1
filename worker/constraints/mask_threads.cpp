// A matcher has at most one job at a time, since its next token needs the mask that this job finds.
#include "worker/constraints/mask_threads.h"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <list>
#include <mutex>
#include <optional>
#include <thread>

#include "model/constraint_failure.h"

namespace lorafleet::worker {
namespace {

using namespace std::chrono_literals;
using Duration = std::chrono::nanoseconds;

constexpr unsigned kMaxThreads = 8;
constexpr Duration kMaxAllowance = 500ms;
constexpr Duration kAllowancePerMask = 50ms;
constexpr Duration kAllowancePerResumedToken = 1ms;
constexpr Duration kCheckEvery = 50ms;

Duration processor_time(std::thread& thread) {
  clockid_t clock = {};
  timespec time = {};
  if (pthread_getcpuclockid(thread.native_handle(), &clock) == 0) clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec);
}

}  // namespace

class SlotMatcher {
 public:
  enum class State : uint8_t { kWorking, kReady, kStopped, kDeadEnd, kTooSlow };

  State work() try {
    if (!matcher) matcher.emplace(*grammar, stop_tokens);
    for (const model::Token token : unaccepted) {
      if (!matcher->accept(token)) return State::kDeadEnd;
      if (matcher->stopped()) return State::kStopped;
    }
    return matcher->fill(mask) ? State::kReady : State::kDeadEnd;
  } catch (const std::exception&) {
    return State::kTooSlow;
  }

  bool allows(model::Token token) const {
    return token / 32 < std::ssize(mask) && (mask[token / 32] >> token % 32 & 1) != 0;
  }

  // These are the job's while there is one.
  std::shared_ptr<const text::Grammar> grammar;
  std::vector<model::Token> stop_tokens;
  std::vector<model::Token> unaccepted;
  std::optional<text::Matcher> matcher;
  std::vector<uint32_t> mask;
  // These need the lock.
  State state = State::kWorking;
  int position = 0;
  Duration allowance = kMaxAllowance;
};

using State = SlotMatcher::State;

struct MaskThreads::Shared : std::enable_shared_from_this<Shared> {
  struct Runner {
    std::thread thread;
    std::shared_ptr<SlotMatcher> job;
    Duration started{};
    bool left_behind = false;
  };

  // All but run() need the lock.
  void post(std::shared_ptr<SlotMatcher> slot) {
    slot->state = State::kWorking;
    jobs.push_back(std::move(slot));
    if (runners.size() < std::clamp(std::thread::hardware_concurrency(), 2U, kMaxThreads)) add_runner();
    posted.notify_one();
  }

  void add_runner() {
    const auto runner = runners.emplace_back(std::make_shared<Runner>());
    runner->thread = std::thread([self = shared_from_this(), runner] { self->run(*runner); });
  }

  void run(Runner& runner) {
    std::unique_lock lock(mutex);
    while (true) {
      posted.wait(lock, [this] { return stopping || !jobs.empty(); });
      if (stopping) return;
      const std::shared_ptr<SlotMatcher> slot = runner.job = std::move(jobs.front());
      jobs.pop_front();
      runner.started = processor_time(runner.thread);
      lock.unlock();
      const State state = slot->work();
      lock.lock();
      if (runner.left_behind) return;
      runner.job.reset();
      slot->allowance -= processor_time(runner.thread) - runner.started;
      if (slot->state == State::kWorking) slot->state = slot->allowance < 0ns ? State::kTooSlow : state;
      changed.notify_all();
    }
  }

  static void leave_behind(Runner& runner) {
    const sched_param none = {};
    pthread_setschedparam(runner.thread.native_handle(), SCHED_IDLE, &none);
    runner.thread.detach();
    runner.left_behind = true;
    runner.job->state = State::kTooSlow;
  }

  size_t leave_overdue_runners() {
    return runners.remove_if([](const std::shared_ptr<Runner>& runner) {
      if (runner->job && processor_time(runner->thread) - runner->started > runner->job->allowance)
        leave_behind(*runner);
      return runner->left_behind;
    });
  }

  void replace_overdue_runners() {
    for (size_t overdue = leave_overdue_runners(); overdue > 0; --overdue) add_runner();
  }

  std::mutex mutex;
  std::condition_variable posted;
  std::condition_variable changed;
  std::deque<std::shared_ptr<SlotMatcher>> jobs;
  std::list<std::shared_ptr<Runner>> runners;
  bool stopping = false;
};

MaskThreads::MaskThreads() : shared_(std::make_shared<Shared>()) {}

MaskThreads::~MaskThreads() {
  std::unique_lock lock(shared_->mutex);
  shared_->stopping = true;
  shared_->posted.notify_all();
  while (std::ranges::any_of(shared_->runners, [](const auto& runner) { return runner->job != nullptr; })) {
    shared_->changed.wait_for(lock, kCheckEvery);
    shared_->leave_overdue_runners();
  }
  lock.unlock();
  for (const auto& runner : shared_->runners) runner->thread.join();
}

std::shared_ptr<SlotMatcher> MaskThreads::open(std::shared_ptr<const text::Grammar> grammar,
                                               std::vector<model::Token> stop_tokens,
                                               std::vector<model::Token> generated, int position) {
  auto slot = std::make_shared<SlotMatcher>();
  slot->grammar = std::move(grammar);
  slot->stop_tokens = std::move(stop_tokens);
  slot->unaccepted = std::move(generated);
  slot->position = position;
  slot->allowance += kAllowancePerResumedToken * slot->unaccepted.size();
  const std::scoped_lock lock(shared_->mutex);
  shared_->post(slot);
  return slot;
}

std::span<const uint32_t> MaskThreads::await_mask(SlotMatcher& slot, int position) {
  std::unique_lock lock(shared_->mutex);
  while (slot.state == State::kWorking || (slot.state == State::kReady && slot.position < position)) {
    if (shared_->changed.wait_for(lock, kCheckEvery) == std::cv_status::timeout)
      shared_->replace_overdue_runners();
  }
  if (slot.state != State::kReady) return {};
  return slot.mask;
}

model::Token MaskThreads::advance(const std::shared_ptr<SlotMatcher>& slot, model::Token token) {
  const std::scoped_lock lock(shared_->mutex);
  if (slot->state == State::kReady) {
    if (token < 0) {
      slot->state = State::kStopped;
    } else if (!slot->allows(token)) {  // The model lacks every token that the mask has.
      slot->state = State::kDeadEnd;
    } else {
      slot->unaccepted = {token};
      ++slot->position;
      slot->allowance = std::min(slot->allowance + kAllowancePerMask, kMaxAllowance);
      shared_->post(slot);
      return token;
    }
    shared_->changed.notify_all();
  }
  if (slot->state == State::kStopped) return token;
  return slot->state == State::kDeadEnd ? model::kDeadEnd : model::kMaskTooSlow;
}

void MaskThreads::abandon(SlotMatcher& slot) {
  const std::scoped_lock lock(shared_->mutex);
  slot.state = State::kDeadEnd;
  shared_->changed.notify_all();
}

}  // namespace lorafleet::worker
