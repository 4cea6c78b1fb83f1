// A worker whose tokens are a hash of the KV and adapter pages that a row would read. It throws
// std::logic_error when the scheduler breaks the protocol.
#pragma once

#include <array>
#include <deque>
#include <map>
#include <set>

#include "messages/frame.h"
#include "scheduler/capacity.h"

namespace lorafleet::scheduler {

inline constexpr int kFakeVocab = 50;

// 16 tokens and 4 tiles a page.
Capacity fake_capacity(int pages, int max_rows = 64);

// An adapter takes as many pages as its digest is long.
Request fake_request(uint64_t ticket, int prompt_length, int max_tokens,
                     const std::vector<std::string>& adapters = {});

// The seed goes into the fake's KV, so a page that another tenant wrote changes the tokens.
Request of_tenant(Request request, const std::string& tenant, float share = 1);

// The fake cannot compile the text "bad", and is late with every third mask of "slow". If asked, it
// tells a constrained request's next tokens as forced ones, and is wrong at every seventh position.
Request constrained(Request request, const std::string& text);

// What the request generates, worked out with no pages, steps or scheduler.
std::vector<model::Token> expected_tokens(const Request& request, int long_rope_above = 0,
                                          const std::vector<int>& windows = {0});

int rows_of(const messages::Step& step);

// Steps, copies, constraints and late masks each wait in a queue of their own until they are ended.
class FakeWorker {
 public:
  explicit FakeWorker(messages::Register limits) : limits_(std::move(limits)), pool_(limits_.pages) {}

  void take(messages::Message message);

  const std::deque<messages::Step>& steps() const { return steps_; }
  const std::deque<messages::PlaceAdapter>& copies() const { return copies_; }
  const std::deque<messages::PrepareConstraint>& compilations() const { return compilations_; }
  size_t late_masks() const { return late_masks_.size(); }
  messages::MaskReady end_mask();
  messages::StepResult end_step();
  messages::AdapterPlaced end_copy();
  messages::ConstraintPrepared end_compilation();

  const std::string& digest_of(messages::ResidentId id) const { return residents_.at(id).digest; }
  int adapter_pages() const;
  size_t constraints() const { return constraints_.size(); }

  std::set<std::string> unloadable;
  std::vector<int> windows = {0};  // Of the cache groups.
  int state_pages = 0;

 private:
  struct Slot {
    messages::SlotOpening opening;
    uint64_t constraint = 0;
    std::map<int, std::map<int, int>> pages;  // By cache group and index.
    bool sat_out = false;
  };
  struct Constraint {
    uint64_t hash = 0;
    bool prepared = false;
  };

  void take_step(messages::Step step);
  messages::RunResult compute(const messages::Run& run, uint64_t adapters);
  std::vector<model::Token> force(const messages::Run& run, const messages::RunResult& result,
                                  uint64_t adapters) const;

  void advance_state(Slot& slot, const messages::Run& run, uint64_t adapters);
  bool sits_out(Slot& slot, const messages::Run& run, int position);

  messages::Register limits_;
  std::deque<messages::MaskReady> late_masks_;
  std::set<std::pair<messages::ConstraintId, int>> found_late_;  // With the position.
  std::deque<messages::Step> steps_;
  std::deque<uint64_t> opening_constraints_;  // One for each opening in `steps_`.
  std::deque<messages::PlaceAdapter> copies_;
  std::deque<messages::PrepareConstraint> compilations_;
  std::map<messages::ResidentId, messages::PlaceAdapter> residents_;
  std::map<messages::ConstraintId, Constraint> constraints_;
  std::map<int, Slot> slots_;
  std::vector<std::array<uint64_t, 16>> pool_;
};

}  // namespace lorafleet::scheduler
