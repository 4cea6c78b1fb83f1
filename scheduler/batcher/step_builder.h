// Fills one step with runs, within the replica's budgets, and groups them into LoRA segments.
#pragma once

#include <span>
#include <vector>

#include "messages/steps.gen.h"
#include "scheduler/batcher/guesser.h"
#include "scheduler/memory/page_table.h"
#include "scheduler/memory/prefix_cache.h"
#include "scheduler/request.h"

namespace lorafleet::scheduler {

// A copy of a request's state that is to go to the prefix cache. A run ends at its position, and the next
// one's step makes the copy.
struct Snapshot {
  int position = 0;
  std::vector<int> pages;
};

// What a request holds on a replica from its admission on.
struct Reservation {
  int slot = 0;
  std::vector<PageTable> tables;                // By cache group.
  std::vector<messages::ResidentId> residents;  // Pinned; one for each of the request's adapters.
  uint64_t last_step = 0;                       // The last that reads any of this; 0 before the first.
  int adapter_pages = 0;
  // The cached pages that its first step copies: one a cache group, or else a state. They are pinned until
  // that has ended.
  std::vector<int> copied_pages;
  std::vector<int> state;           // Of delta nets.
  std::vector<Snapshot> snapshots;  // In order; those not yet in the prefix cache.
  // A copy of the state from before a draft, and the last step that reads or writes that copy.
  std::vector<int> backup;
  uint64_t backup_step = 0;

  int size() const;  // In pages.
};

// An admitted request. Its scheduled tokens are counted apart from its confirmed ones.
struct Admission {
  Request request;
  Reservation reservation;
  uint64_t incarnation = 0;
  bool long_rope = false;
  int scheduled = 0;    // Positions that were cached, or that a step has computed or will.
  int unconfirmed = 0;  // Tokens that steps in flight will draw.
  PrefixKeys keys;
  int pages_offered = 0;             // To the prefix cache, or taken from it.
  bool opened = false;               // The worker has been told what its slot holds.
  bool computes_for_others = false;  // Other choices wait for its prompt.
  // The incarnations in which it last sat out a step for a mask, and for which that mask was last found.
  uint64_t sat_out = 0;
  uint64_t mask_found = 0;
  // A draft counts in neither `scheduled` nor `unconfirmed`.
  Guesser guesser;
  std::vector<model::Token> forced;  // By its grammar, after the confirmed tokens.
  bool last_token_unsent = false;    // A run with a draft drew it, so its slot lacks it.
  bool must_restore = false;         // Its state from the backup.

  std::vector<float> pooled;              // The sum of the runs that have ended.
  std::vector<std::string> context_keys;  // Of the base's pages that activated LoRAs wait for it to compute.
  messages::EncodingId encoding = {};     // Of its images, once that is ordered.
  bool encoded = false;

  bool awaits_images() const { return !request.submit.images.empty() && !encoded; }
  // Rows that could be scheduled now, given their pages.
  int open_rows() const;
};

class StepBuilder {
 public:
  StepBuilder(uint64_t number, const messages::Register& limits);

  // Schedules as many of the open rows as the budgets and `most` allow, and returns how many. Their pages
  // must be in the reservation.
  int add(Admission& admission, int most);

  // For a request with a decode row in this step: how many more rows the budgets allow it.
  int room_for_draft(const Admission& admission) const;
  // The draft's pages, and the backup of a state, must be in the reservation.
  void add_draft(Admission& admission, std::vector<model::Token> draft);
  void ask_for_forced() { step_.wants_forced = true; }

  bool only_decodes() const;
  uint64_t number() const { return step_.number; }
  bool empty() const { return entries_.empty(); }
  bool full() const { return rows_left_ == 0; }
  int rows() const { return limits_.max_rows - rows_left_; }

  struct Scheduled {
    Ticket ticket = {};
    int end = 0;  // The position after the run, without its draft.
    int draft_tokens = 0;
  };
  struct Built {
    messages::Step step;
    std::vector<Scheduled> runs;
  };
  Built build() &&;

 private:
  struct Entry {
    std::vector<messages::SegmentAdapter> adapters;
    messages::Run run;
    Ticket ticket = {};
  };

  int end_outside_images(const Admission& admission, int end, int most_end) const;
  messages::Run fit_run(const Admission& admission, int most) const;
  void send_changes(Admission& admission);
  void send_pages(Reservation& reservation);
  void open_pages(const Admission& admission);
  void copy_pages(std::span<const int> from, std::span<const int> to);
  void spend(const Request& request, int rows, int logit_rows);

  const messages::Register& limits_;
  messages::Step step_;
  std::vector<Entry> entries_;
  int rows_left_;
  int logit_rows_left_;
  int row_groups_left_;
};

}  // namespace lorafleet::scheduler
