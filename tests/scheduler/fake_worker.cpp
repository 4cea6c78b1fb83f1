// A page that is shared, reused too early or never written changes the fake's tokens.
#include "tests/scheduler/fake_worker.h"

#include <algorithm>
#include <stdexcept>

#include "model/constraint_failure.h"

namespace lorafleet::scheduler {
namespace {

uint64_t mix(uint64_t state, uint64_t value) {
  state = (state ^ value) * 0x9e3779b97f4a7c15ULL + 1;
  return state ^ (state >> 29);
}

uint64_t hash_of(const std::string& text) { return text.empty() ? 0 : std::hash<std::string>{}(text); }

void require(bool holds, const char* what) {
  if (!holds) throw std::logic_error(what);
}

uint64_t kv_of(model::Token token, uint64_t adapters, bool long_rope) {
  return mix(mix(adapters, token), long_rope);
}

int first_seen(int window, int end) { return window == 0 ? 0 : std::max(0, end - window); }

model::Token token_after(std::span<const model::Token> tokens, uint64_t state, uint64_t adapters,
                         bool long_rope, const std::vector<int>& windows) {
  for (size_t group = 0; group < windows.size(); ++group) {
    for (const model::Token token : tokens.subspan(first_seen(windows[group], std::ssize(tokens))))
      state = mix(state, kv_of(token, adapters, long_rope) + group);
  }
  return state % kFakeVocab;
}

}  // namespace

Capacity fake_capacity(int pages, int max_rows) {
  return {.replica = {.name = "fake",
                      .pages = pages,
                      .page_tokens = 16,
                      .max_rows = max_rows,
                      .max_logit_rows = 8,
                      .max_slots = 12,
                      .max_model_len = 1024,
                      .max_row_groups = 2 * max_rows},
          .tiles_per_page = 4};
}

Request fake_request(uint64_t ticket, int prompt_length, int max_tokens,
                     const std::vector<std::string>& adapters) {
  Request request{
      .ticket = Ticket{ticket},
      .submit = {
          .id = messages::RequestId{ticket}, .prompt_length = prompt_length, .max_tokens = max_tokens}};
  for (int i = 0; i < prompt_length; ++i) request.submit.tokens.push_back(mix(ticket, i) % kFakeVocab);
  for (const std::string& digest : adapters) {
    const int pages = static_cast<int>(digest.size());
    request.submit.adapters.push_back({digest});
    request.adapter_sizes.push_back({.tiles = 4 * pages - 1, .max_groups = pages});
  }
  return request;
}

Request of_tenant(Request request, const std::string& tenant, float share) {
  request.submit.tenant = tenant;
  request.submit.share = share;
  request.submit.sampling.seed = hash_of(tenant);
  return request;
}

Request constrained(Request request, const std::string& text) {
  request.submit.constraint = {.kind = messages::Constraint::Kind::kRegex, .text = text};
  return request;
}

std::vector<model::Token> expected_tokens(const Request& request, int long_rope_above,
                                          const std::vector<int>& windows) {
  uint64_t adapters = 0;
  for (const auto& choice : request.submit.adapters) {
    for (size_t page = 0; page < choice.digest.size(); ++page)
      adapters = mix(adapters, hash_of(choice.digest));
  }
  std::vector<model::Token> tokens = request.submit.tokens;
  for (int i = 0; i < request.submit.max_tokens; ++i) {
    const bool long_rope = long_rope_above > 0 && std::ssize(tokens) > long_rope_above;
    tokens.push_back(token_after(tokens,
                                 hash_of(request.submit.constraint.text) + request.submit.sampling.choice,
                                 adapters + request.submit.sampling.seed, long_rope, windows));
    if (std::ranges::count(request.submit.sampling.stop_tokens, tokens.back()) > 0) break;
  }
  return {tokens.begin() + request.submit.prompt_length, tokens.end()};
}

int rows_of(const messages::Step& step) {
  int rows = 0;
  for (const messages::Run& run : step.runs) rows += run.rows;
  return rows;
}

void FakeWorker::take(messages::Message message) {
  if (auto* step = std::get_if<messages::Step>(&message)) {
    take_step(std::move(*step));
  } else if (const auto* place = std::get_if<messages::PlaceAdapter>(&message)) {
    // The copy runs on its own stream, so it may overwrite these pages before any queued step has run.
    for (const int page : place->pages) pool_.at(page).fill(0);
    copies_.push_back(*place);
  } else if (const auto* evict = std::get_if<messages::EvictAdapter>(&message)) {
    require(residents_.erase(evict->resident) == 1, "an adapter that is not in the pool is evicted");
  } else if (const auto* prepare = std::get_if<messages::PrepareConstraint>(&message)) {
    require(constraints_.emplace(prepare->id, Constraint{hash_of(prepare->constraint.text)}).second,
            "a constraint's id is used twice");
    compilations_.push_back(*prepare);
  } else if (const auto* drop = std::get_if<messages::DropConstraint>(&message)) {
    require(constraints_.erase(drop->id) == 1, "an unknown constraint is dropped");
  }
}

void FakeWorker::take_step(messages::Step step) {
  for (const messages::SlotOpening& opening : step.openings) {
    const auto found = constraints_.find(opening.constraint);
    const bool prepared = found != constraints_.end() && found->second.prepared;
    require(prepared || opening.constraint == messages::ConstraintId{},
            "a slot's constraint is not prepared");
    opening_constraints_.push_back(prepared ? found->second.hash : 0);
  }
  steps_.push_back(std::move(step));
}

// Each page of the state holds a hash of all that went before.
void FakeWorker::advance_state(Slot& slot, const messages::Run& run, uint64_t adapters) {
  const auto hash_before = [&](int index, int end) {
    uint64_t hash = mix(adapters + slot.opening.sampling.seed, index);
    for (const model::Token token : std::span(slot.opening.tokens).first(end)) hash = mix(hash, token);
    return hash;
  };
  for (int index = 0; index < state_pages; ++index) {
    std::array<uint64_t, 16>& page = pool_.at(slot.pages.at(static_cast<int>(windows.size())).at(index));
    require(run.position == 0 || page[0] == hash_before(index, run.position),
            "a run does not start where its state is");
    page.fill(hash_before(index, run.position + run.rows));
  }
}

messages::RunResult FakeWorker::compute(const messages::Run& run, uint64_t adapters) {
  Slot& slot = slots_.at(run.slot);
  std::vector<model::Token>& tokens = slot.opening.tokens;
  const auto cell = [&](int group, int position) -> uint64_t& {
    return pool_.at(slot.pages.at(group).at(position / 16))[position % 16];
  };
  const auto kv_at = [&](int group, int position) {
    return kv_of(tokens.at(position), adapters + slot.opening.sampling.seed, slot.opening.long_rope) + group;
  };
  const int end = run.position + run.rows;
  if (!run.draft.empty()) {
    require(run.rows == std::ssize(run.draft) + 1 && run.drawn_rows == run.rows, "a draft lacks its rows");
    require(std::ssize(tokens) == run.position + 1, "a draft does not follow the last token");
    tokens.insert(tokens.end(), run.draft.begin(), run.draft.end());
  }
  for (int group = 0; group < std::ssize(windows); ++group) {
    for (int at = run.position; at < end; ++at) cell(group, at) = kv_at(group, at);
    // A prompt's rows draw nothing, so a page that is freed too early under them would not show in the
    // tokens.
    for (int at = first_seen(windows[group], run.position + 1); windows[group] > 0 && at < end; ++at)
      require(cell(group, at) == kv_at(group, at), "a page within a row's window has been reused");
  }

  advance_state(slot, run, adapters);
  messages::RunResult result{.incarnation = run.incarnation};
  const int scored_end = end - run.drawn_rows;
  for (int at = scored_end - run.scored_rows; at < scored_end; ++at)
    result.tokens.push_back({tokens.at(at + 1)});
  require(run.drawn_rows == 0 || std::ssize(tokens) == end, "a row before the last draws a token");
  for (int position = scored_end + 1; position <= end; ++position) {
    uint64_t state = slot.constraint + slot.opening.sampling.choice;
    for (int group = 0; group < std::ssize(windows); ++group) {
      for (int at = first_seen(windows[group], position); at < position; ++at)
        state = mix(state, cell(group, at));
    }
    const bool is_void = position == scored_end + 1 && sits_out(slot, run, position);
    const model::Token token = (state % kFakeVocab + (is_void ? 1 : 0)) % kFakeVocab;
    result.tokens.push_back({is_void ? model::kMaskPending : token});
    if (run.draft.empty()) tokens.push_back(token);
    if (is_void || position == end || tokens[position] != token) break;
  }
  return result;
}

std::vector<model::Token> FakeWorker::force(const messages::Run& run, const messages::RunResult& result,
                                            uint64_t adapters) const {
  const Slot& slot = slots_.at(run.slot);
  if (slot.constraint == 0 || slot.sat_out || run.drawn_rows == 0) return {};
  std::vector<model::Token> tokens = slot.opening.tokens;
  if (!run.draft.empty()) tokens.resize(run.position + result.tokens.size() + 1);
  tokens.back() = result.tokens.back().token;
  std::vector<model::Token> forced;
  while (forced.size() < 12) {
    tokens.push_back(token_after(tokens, slot.constraint + slot.opening.sampling.choice,
                                 adapters + slot.opening.sampling.seed, slot.opening.long_rope, windows));
    forced.push_back((tokens.back() + (tokens.size() % 7 == 0 ? 1 : 0)) % kFakeVocab);
  }
  return forced;
}

bool FakeWorker::sits_out(Slot& slot, const messages::Run& run, int position) {
  if (!slot.sat_out && slot.constraint == hash_of("slow") && position % 3 == 0 &&
      found_late_.emplace(slot.opening.constraint, position).second) {
    slot.sat_out = true;
    late_masks_.push_back({slot.opening.constraint, run.incarnation});
  }
  return slot.sat_out;
}

messages::MaskReady FakeWorker::end_mask() {
  const messages::MaskReady ready = late_masks_.front();
  late_masks_.pop_front();
  return ready;
}

messages::StepResult FakeWorker::end_step() {
  messages::Step step = std::move(steps_.front());
  steps_.pop_front();
  for (messages::SlotOpening& opening : step.openings) {
    Slot& slot = slots_[opening.slot];
    slot = {.opening = std::move(opening), .constraint = opening_constraints_.front()};
    opening_constraints_.pop_front();
  }
  for (const messages::PageChange& change : step.page_changes) {
    std::map<int, int>& pages = slots_.at(change.slot).pages[change.group];
    require(pages.empty() ? change.index == 0 || windows.at(change.group) > 0
                          : change.index == pages.rbegin()->first + 1,
            "a page table does not grow at its end");
    pages[change.index] = change.page;
  }
  for (const messages::TokenChange& change : step.token_changes) {
    std::vector<model::Token>& tokens = slots_.at(change.slot).opening.tokens;
    require(change.position <= std::ssize(tokens), "a changed token leaves a gap");
    tokens.resize(change.position);
    tokens.push_back(change.token);
  }
  for (const messages::PageCopy& copy : step.page_copies) pool_.at(copy.to) = pool_.at(copy.from);

  messages::StepResult result{.number = step.number};
  int logit_rows = 0;
  int row_groups = 0;
  for (const messages::Segment& segment : step.segments) {
    uint64_t adapters = 0;
    int groups = 0;
    for (const messages::SegmentAdapter& adapter : segment.adapters) {
      const std::vector<int>& pages = residents_.at(adapter.resident).pages;
      for (const int page : pages) adapters = mix(adapters, pool_[page][0]);
      groups += std::ssize(pages);
    }
    for (int i = 0; i < segment.runs; ++i) {
      const messages::Run& run = step.runs.at(result.runs.size());
      result.runs.push_back(compute(run, adapters));
      if (step.wants_forced) result.runs.back().forced = force(run, result.runs.back(), adapters);
      logit_rows += run.scored_rows + run.drawn_rows;
      row_groups += run.rows * groups;
    }
  }
  require(rows_of(step) <= limits_.max_rows && logit_rows <= limits_.max_logit_rows &&
              row_groups <= limits_.max_row_groups,
          "a step is over a budget");
  return result;
}

messages::AdapterPlaced FakeWorker::end_copy() {
  const messages::PlaceAdapter place = std::move(copies_.front());
  copies_.pop_front();
  for (const int page : place.pages) pool_[page].fill(hash_of(place.digest));
  if (unloadable.contains(place.digest)) return {place.resident, "damaged"};
  residents_[place.resident] = place;
  return {place.resident};
}

messages::ConstraintPrepared FakeWorker::end_compilation() {
  const messages::PrepareConstraint order = std::move(compilations_.front());
  compilations_.pop_front();
  if (order.constraint.text == "bad") return {order.id, "unbalanced"};
  if (const auto found = constraints_.find(order.id); found != constraints_.end())
    found->second.prepared = true;
  return {order.id};
}

int FakeWorker::adapter_pages() const {
  int pages = 0;
  for (const auto& [id, resident] : residents_) pages += std::ssize(resident.pages);
  return pages;
}

}  // namespace lorafleet::scheduler
