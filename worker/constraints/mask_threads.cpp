// A matcher has at most one job at a time, since its next token needs the mask that this job finds.
#include "worker/constraints/mask_threads.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <climits>
#include <condition_variable>
#include <deque>
#include <list>
#include <mutex>
#include <optional>
#include <thread>

#include "base/threads/fair_queue.h"
#include "model/constraint_failure.h"
#include "worker/constraints/lookahead.h"

namespace lorafleet::worker {
namespace {

using namespace std::chrono_literals;
using Duration = std::chrono::nanoseconds;

constexpr unsigned kMaxThreads = 8;
constexpr Duration kSlowMask = 2ms;
constexpr Duration kLongestWaitOfStep = 10ms;
// A job starts no mask for a guessed token after this time.
constexpr Duration kLongestLookahead = 1ms;
// The choices of a request earn kAllowancePerRound between them, or kLeastAllowancePerMask each, for each
// token.
constexpr Duration kAllowancePerRound = 50ms;
constexpr Duration kLeastAllowancePerMask = 1ms;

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

  State work(std::span<const model::Token> guessed, bool follows_forced) try {
    const auto deadline = std::chrono::steady_clock::now() + kLongestLookahead;
    const bool is_new = !lookahead;
    if (is_new) lookahead.emplace(*grammar, stop_tokens);
    if (is_new || !unaccepted.empty()) {
      const Lookahead::Outcome outcome = lookahead->take(std::exchange(unaccepted, {}));
      if (outcome == Lookahead::Outcome::kStopped) return State::kStopped;
      if (outcome == Lookahead::Outcome::kDeadEnd) return State::kDeadEnd;
    }
    lookahead->follow_draft(guessed, deadline);
    if (follows_forced) lookahead->follow_forced(deadline);
    return State::kReady;
  } catch (const std::exception&) {
    return State::kTooSlow;
  }

  bool draft_is_due() const { return !draft.empty() && draft_position == position; }

  // These are the job's while there is one.
  std::shared_ptr<const text::Grammar> grammar;
  std::vector<model::Token> stop_tokens;
  std::vector<model::Token> unaccepted;
  std::optional<Lookahead> lookahead;
  // These need the lock.
  State state = State::kWorking;
  int position = 0;
  std::vector<model::Token> draft;  // That no job has taken yet.
  int draft_position = 0;
  bool wants_forced = false;
  std::shared_ptr<MaskAllowance> allowance;
  std::function<void()> when_ready;
};

using State = SlotMatcher::State;

// All but run() and watch() need the lock.
struct MaskThreads::Shared : std::enable_shared_from_this<Shared> {
  struct Lane {
    std::deque<std::shared_ptr<SlotMatcher>> jobs;
    std::condition_variable posted;
    unsigned runners = 0;
  };

  // A job cannot be interrupted. One that takes too long keeps its thread, which leaves its lane.
  struct Runner {
    Lane* lane = nullptr;
    std::thread thread;
    pid_t id = 0;
    std::shared_ptr<SlotMatcher> job;
    Duration charged{};  // The thread's processor time, as far as an allowance has paid for it.
    Duration started{};
  };

  void post(std::shared_ptr<SlotMatcher> slot) {
    Lane& lane = slot->allowance->slow ? slow : quick;
    lane.jobs.push_back(std::move(slot));
    staff(lane);
  }

  void staff(Lane& lane) {
    if (lane.runners < thread_count && !stopping) {
      ++lane.runners;
      const auto runner = runners.emplace_back(std::make_shared<Runner>(Runner{&lane}));
      runner->thread = std::thread([self = shared_from_this(), runner] { self->run(runner); });
    }
    lane.posted.notify_one();
  }

  void run(const std::shared_ptr<Runner>& runner) {
    std::unique_lock lock(mutex);
    runner->id = gettid();
    if (runner->lane == &slow) lower_thread_priority(runner->id);
    while (Lane* lane = runner->lane) {
      lane->posted.wait(lock, [&] { return stopping || !lane->jobs.empty(); });
      if (stopping) break;
      const std::shared_ptr<SlotMatcher> slot = std::move(lane->jobs.front());
      lane->jobs.pop_front();
      if (slot->state != State::kWorking) continue;
      if (slot->allowance->left < 0ns) {
        settle(*slot, State::kTooSlow);
      } else if (slot->allowance->slow && lane == &quick) {
        post(slot);
      } else {
        run_job(*runner, slot, lock);
      }
    }
    runner->thread.detach();
    runners.remove(runner);
    changed.notify_all();
  }

  void run_job(Runner& runner, const std::shared_ptr<SlotMatcher>& slot, std::unique_lock<std::mutex>& lock) {
    MaskAllowance& allowance = *slot->allowance;
    runner.job = slot;
    runner.started = runner.charged;
    const auto draft = slot->draft_is_due() ? std::exchange(slot->draft, {}) : std::vector<model::Token>();
    const bool follows_forced = slot->wants_forced && !allowance.slow;
    lock.unlock();
    const State state = slot->work(draft, follows_forced);
    lock.lock();
    allowance.slow = charge(runner) > kSlowMask;
    runner.job.reset();
    if (state == State::kReady && slot->state == State::kWorking && slot->draft_is_due()) return post(slot);
    settle(*slot, allowance.left < 0ns ? State::kTooSlow : state);
  }

  // Returns the time that its job has taken so far.
  static Duration charge(Runner& runner) {
    const Duration now = processor_time(runner.thread);
    runner.job->allowance->left -= now - std::exchange(runner.charged, now);
    return now - runner.started;
  }

  void settle(SlotMatcher& slot, State state) {
    if (slot.state == State::kWorking) slot.state = state;
    if (const auto when_ready = std::exchange(slot.when_ready, nullptr)) when_ready();
    changed.notify_all();
  }

  // Returns whether any job is still wanted.
  bool check_runners() {
    bool wanted = !quick.jobs.empty() || !slow.jobs.empty();
    for (const std::shared_ptr<Runner>& runner : runners) {
      if (!runner->job) continue;
      MaskAllowance& allowance = *runner->job->allowance;
      if (charge(*runner) > kSlowMask) allowance.slow = true;
      if (allowance.left < 0ns) settle(*runner->job, State::kTooSlow);
      const bool given_up = runner->job->state != State::kWorking;
      wanted = wanted || !given_up;
      if (given_up) {
        const sched_param none = {};
        pthread_setschedparam(runner->thread.native_handle(), SCHED_IDLE, &none);
      }
      if (runner->lane == nullptr || !(given_up || (allowance.slow && runner->lane == &quick))) continue;
      lower_thread_priority(runner->id);
      Lane& lane = *std::exchange(runner->lane, nullptr);
      --lane.runners;
      staff(lane);
    }
    return wanted;
  }

  // No step looks after the job of a row that has sat out.
  void watch() {
    std::unique_lock lock(mutex);
    const auto is_stopping = [this] { return stopping; };
    while (!stopping) {
      sat_out.wait(lock, [this] { return stopping || watching; });
      while (check_runners() && !sat_out.wait_for(lock, kLongestWaitOfStep, is_stopping)) {
      }
      watching = false;
    }
  }

  const unsigned thread_count = std::clamp(std::thread::hardware_concurrency(), 2U, kMaxThreads);
  std::mutex mutex;
  std::condition_variable changed;
  std::condition_variable sat_out;
  Lane quick;
  Lane slow;
  std::list<std::shared_ptr<Runner>> runners;
  std::thread watcher;
  bool watching = false;
  bool stopping = false;
};

MaskThreads::MaskThreads() : shared_(std::make_shared<Shared>()) {
  shared_->watcher = std::thread([shared = shared_.get()] { shared->watch(); });
}

// A thread that has left its lane may go on for any time. It owns all that it uses.
MaskThreads::~MaskThreads() {  // NOLINT(bugprone-exception-escape): no thread starts once it is stopping.
  std::unique_lock lock(shared_->mutex);
  shared_->stopping = true;
  for (std::condition_variable* waiters : {&shared_->quick.posted, &shared_->slow.posted, &shared_->sat_out})
    waiters->notify_all();
  while (std::ranges::any_of(shared_->runners, [](const auto& runner) { return runner->lane != nullptr; })) {
    shared_->changed.wait_for(lock, kSlowMask);
    shared_->check_runners();
  }
  lock.unlock();
  shared_->watcher.join();
}

std::shared_ptr<SlotStay> MaskThreads::open(std::shared_ptr<const text::Grammar> grammar,
                                            std::vector<model::Token> stop_tokens,
                                            std::vector<model::Token> generated, int position,
                                            std::shared_ptr<MaskAllowance> allowance, const SlotStay* last) {
  const std::scoped_lock lock(shared_->mutex);
  if (last != nullptr && last->sat_out_at == position)
    return std::make_shared<SlotStay>(SlotStay{last->matcher});
  if (last == nullptr) ++allowance->choices;
  allowance->left += kLeastAllowancePerMask * (generated.size() + 1);
  auto slot = std::make_shared<SlotMatcher>();
  slot->grammar = std::move(grammar);
  slot->stop_tokens = std::move(stop_tokens);
  slot->unaccepted = std::move(generated);
  slot->position = position;
  slot->allowance = std::move(allowance);
  shared_->post(slot);
  return std::make_shared<SlotStay>(SlotStay{slot});
}

void MaskThreads::expect(const Draw& draw, bool wants_forced) {
  const std::scoped_lock lock(shared_->mutex);
  SlotMatcher& slot = *draw.stay->matcher;
  slot.wants_forced = wants_forced;
  if (draw.draft.empty() || draw.stay->sat_out_at || slot.allowance->slow) return;
  slot.draft = draw.draft;
  slot.draft_position = draw.position;
  slot.allowance->left += kLongestLookahead;
  if (slot.state != State::kReady || !slot.draft_is_due()) return;
  slot.state = State::kWorking;
  shared_->post(draw.stay->matcher);
}

std::vector<std::span<const std::vector<uint32_t>>> MaskThreads::await_masks(std::span<const Draw> draws) {
  std::unique_lock lock(shared_->mutex);
  for (const Draw& draw : draws) {
    const SlotMatcher& slot = *draw.stay->matcher;
    shared_->changed.wait(lock, [&] {
      return draw.stay->sat_out_at || slot.state != State::kReady || slot.position == draw.position;
    });
  }
  const auto deadline = std::chrono::steady_clock::now() + kLongestWaitOfStep;
  std::vector<std::span<const std::vector<uint32_t>>> masks(draws.size());
  for (size_t i = 0; i < draws.size(); ++i) {
    SlotStay& stay = *draws[i].stay;
    SlotMatcher& slot = *stay.matcher;
    if (stay.sat_out_at) continue;
    while (slot.state == State::kWorking && !slot.allowance->slow &&
           std::chrono::steady_clock::now() < deadline) {
      if (shared_->changed.wait_for(lock, kSlowMask) == std::cv_status::timeout) shared_->check_runners();
    }
    if (slot.state == State::kReady) masks[i] = slot.lookahead->masks_along(draws[i].draft);
    if (slot.state != State::kWorking) continue;
    stay.sat_out_at = draws[i].position;
    slot.when_ready = draws[i].when_ready;
    shared_->watching = true;
    shared_->sat_out.notify_one();
  }
  return masks;
}

void MaskThreads::advance(const Draw& draw, std::vector<model::ScoredToken>& tokens) {
  const std::scoped_lock lock(shared_->mutex);
  if (draw.stay->sat_out_at.value_or(INT_MAX) <= draw.position) {
    tokens = {{model::kMaskPending}};
    return;
  }
  SlotMatcher& slot = *draw.stay->matcher;
  if (slot.state == State::kReady) {
    shared_->changed.notify_all();
    const auto masks = slot.lookahead->masks_along(draw.draft);
    // A token that its mask bars shows that the model lacks every token that the mask has.
    for (size_t i = 0; i < std::min(tokens.size(), masks.size()); ++i) {
      if (tokens[i].token < 0 || !allows(masks[i], tokens[i].token)) break;
      slot.unaccepted.push_back(tokens[i].token);
    }
    if (const auto taken = static_cast<int>(slot.unaccepted.size()); taken > 0) {
      tokens.resize(taken);
      slot.position += taken;
      slot.state = State::kWorking;
      MaskAllowance& allowance = *slot.allowance;
      const Duration earned =
          taken * std::max(kAllowancePerRound / allowance.choices, kLeastAllowancePerMask);
      allowance.left = std::max(allowance.left, std::min(allowance.left + earned, MaskAllowance::kMost));
      return shared_->post(draw.stay->matcher);
    }
    slot.state = tokens.front().token < 0 ? State::kStopped : State::kDeadEnd;
  }
  tokens.resize(1);
  if (slot.state != State::kStopped)
    tokens.front().token = slot.state == State::kDeadEnd ? model::kDeadEnd : model::kMaskTooSlow;
}

std::vector<std::vector<model::Token>> MaskThreads::await_forced(std::span<const Draw> draws) {
  std::unique_lock lock(shared_->mutex);
  const auto deadline = std::chrono::steady_clock::now() + kLongestLookahead;
  std::vector<std::vector<model::Token>> forced(draws.size());
  for (size_t i = 0; i < draws.size(); ++i) {
    const SlotMatcher& slot = *draws[i].stay->matcher;
    if (draws[i].stay->sat_out_at || slot.allowance->slow) continue;
    shared_->changed.wait_until(lock, deadline, [&] { return slot.state != State::kWorking; });
    if (slot.state == State::kReady) forced[i] = slot.lookahead->forced();
  }
  return forced;
}

void MaskThreads::abandon(const SlotStay& stay) {
  const std::scoped_lock lock(shared_->mutex);
  stay.matcher->state = State::kDeadEnd;
  stay.matcher->when_ready = nullptr;
  shared_->changed.notify_all();
}

}  // namespace lorafleet::worker
