// Decides which of a replica's requests hold its slots and pages, and which must give them up.
#pragma once

#include "scheduler/batcher/fair_share.h"
#include "scheduler/batcher/shared_contexts.h"
#include "scheduler/batcher/shared_prompts.h"
#include "scheduler/capacity.h"
#include "scheduler/memory/pool.h"
#include "scheduler/memory/prefix_match.h"
#include "scheduler/report.h"

namespace lorafleet::scheduler {

struct BatcherPolicy {
  int steps_in_flight = 2;
  std::chrono::milliseconds overdue{0};  // After this wait, nothing behind a request is admitted before it.
  bool prefix_cache = true;
  bool speculation = true;
};

class Admitter {
 public:
  Admitter(Capacity capacity, BatcherPolicy policy);

  const Capacity& capacity() const { return capacity_; }
  FairShare& lanes() { return fair_share_; }
  Pool& pool() { return pool_; }

  // The adapters in the replica's weights. Requests under different ones share no cached prefix.
  const std::vector<messages::AdapterChoice>& merged() const { return merged_; }
  void set_merged(std::vector<messages::AdapterChoice> adapters) { merged_ = std::move(adapters); }

  Waiter& enqueue(Lane& lane, const Place& place, Request request, Time since);
  // Gives the running requests their next pages, and then admits waiting ones. Either may preempt.
  void review(Time now);
  // How many of the request's open rows have their pages and adapters.
  int runnable_rows(const Admission& admission) const;
  // Takes pages for up to `rows` more rows behind the scheduled ones, but only from the pool's room. Returns
  // how many have them.
  int reserve_draft(Lane& lane, Admission& admission, int rows);
  // Its slot and pages are reused once the steps that read them have ended.
  Request give_up(Lane& lane, Lane::Running::iterator running);

  // Call both when a step has ended: the first, and then the second for each of its requests that still runs.
  void on_step_ended(uint64_t step);
  void on_computed(Lane& lane, Admission& admission, int positions);
  // Its mask was late, so what the steps in flight draw for it is void. It goes on once the mask is found.
  void sit_out(Admission& admission);
  // Whether, in the last review, a request waited for the pages that training holds.
  bool wants_leases_back() const { return wants_leases_back_; }
  uint64_t last_ended_step() const { return last_ended_step_; }

  // Orders the adapters of the first waiting requests into the worker's host cache.
  void prefetch(std::vector<messages::Message>& to_worker, std::vector<Touch>& touches);
  // Drops the images of requests that have left, and orders those of requests whose adapters have come.
  void order_images(std::vector<messages::Message>& to_worker);
  std::vector<StageChange> take_stage_changes() { return std::exchange(stage_changes_, {}); }
  void describe(messages::ReplicaStatus& status) const;

 private:
  enum class Attempt : uint8_t { kAdmitted, kNoRoom, kRoomIsComing, kLoaderIsBusy, kHeldBack, kAwaitsPrompt };

  void grow_leases(Time now);
  int wanted_end(const PageTable& table, int group, int positions) const;
  bool find_room(const Admission& asker, Time now);
  bool claim_leases() { return wants_leases_back_ = pool_.leased_pages() > 0; }
  void admit(Time now);
  Attempt try_to_admit(Lane& lane, Lane::Waiting::iterator place, Time now);
  bool would_queue_up(const Lane& lane, const Request& request) const;
  bool needs_load(const Request& request) const;
  bool overdue(const Waiter& waiter, Time now) const { return now - waiter.since >= policy_.overdue; }
  Lane* victim_for(const Lane& asker, const Waiter& waiter, Time now) const;
  bool uses_cache(const Request& request) const {
    return policy_.prefix_cache || request.submit.first_of_prompt != messages::RequestId{};
  }
  PrefixMatch cached_prefix_of(Waiter& waiter) const;
  int pages_to_add(const Request& request, const PrefixMatch& cached) const;
  void start(Lane& lane, const Place& place, Waiter waiter, PrefixMatch cached, std::vector<int> last_pages,
             Time now);
  void preempt(Lane& lane, Time now);
  void requeue(Lane& lane, Lane::Running::iterator running, Time now);
  bool outgrew_short_rope(const Admission& admission) const;
  bool must_start_over(const Admission& admission) const;
  void release_ended_leases();
  int running() const {
    return capacity_.replica.max_slots - static_cast<int>(free_slots_.size() + given_up_.size());
  }

  Capacity capacity_;
  BatcherPolicy policy_;
  Pool pool_;
  FairShare fair_share_;
  SharedPrompts shared_prompts_{capacity_.replica.page_tokens};
  SharedContexts shared_contexts_{capacity_.replica.page_tokens};
  std::vector<messages::EncodingId> ended_encodings_;
  std::vector<messages::AdapterChoice> merged_;
  std::vector<int> free_slots_;
  std::vector<Reservation> given_up_;  // A step in flight still reads these.
  uint64_t last_ended_step_ = 0;
  bool wants_leases_back_ = false;
  uint64_t incarnations_ = 0;
  uint64_t preemptions_ = 0;
  uint64_t prefix_hit_tokens_ = 0;
  std::vector<StageChange> stage_changes_;
};

}  // namespace lorafleet::scheduler
