// Counts choices and their tokens, from when each is sent until it ends.
#include "gateway/link/choice_window.h"

#include <fmt/format.h>

#include <algorithm>

namespace lorafleet::gateway {

ChoiceWindow::Owner ChoiceWindow::owner_of(const Generation& generation) {
  return {generation.origin().caller.tenant, generation.origin().background};
}

void ChoiceWindow::resize(const messages::ClusterStatus& status) {
  Size room;
  for (const messages::ReplicaStatus& replica : status.replicas) {
    room.choices += replica.max_running;
    room.tokens += int64_t{replica.total_pages} * replica.page_tokens;
  }
  size_ = {std::max(least_.choices, 2 * room.choices), std::max(least_.tokens, 2 * room.tokens)};
}

std::optional<ApiError> ChoiceWindow::objection_to(const Generation& generation) const {
  if (generation.choice_count() == 1 || generation.origin().background) return std::nullopt;
  const auto window = windows_.find(owner_of(generation));
  if (window == windows_.end()) return std::nullopt;
  const Size& held = window->second.held;
  if (held.choices + generation.choice_count() <= kMostHeld.choices &&
      held.tokens + generation.prompt_tokens() <= kMostHeld.tokens)
    return std::nullopt;
  return ApiError(
      429, fmt::format("this tenant's requests with several choices have {} choices and {} prompt tokens "
                       "already, and the limits are {} and {}",
                       held.choices, held.tokens, kMostHeld.choices, kMostHeld.tokens));
}

void ChoiceWindow::add(const std::shared_ptr<Generation>& generation) {
  if (generation->choice_count() == 1) return;
  Window& window = windows_[owner_of(*generation)];
  window.held.choices += generation->choice_count();
  window.held.tokens += generation->prompt_tokens();
  const Place place(generation->request().priority, ++arrivals_);
  window.line.emplace(place, generation);
  entries_.emplace(generation.get(), Entry{place});
}

void ChoiceWindow::remove(const Generation& generation) {
  const auto entry = entries_.extract(&generation);
  if (!entry) return;
  const auto found = windows_.find(owner_of(generation));
  Window& window = found->second;
  window.sent.choices -= entry.mapped().sent.choices;
  window.sent.tokens -= entry.mapped().sent.tokens;
  window.held.choices -= generation.choice_count();
  window.held.tokens -= generation.prompt_tokens();
  window.line.erase(entry.mapped().place);
  if (window.held.choices == 0) windows_.erase(found);
}

std::shared_ptr<Generation> ChoiceWindow::take_next() {
  for (auto& [owner, window] : windows_) {
    if (window.line.empty() || window.sent.choices >= size_.choices || window.sent.tokens >= size_.tokens)
      continue;
    std::shared_ptr<Generation> next = window.line.begin()->second;
    count(*next, next->opened_choices(), 1);
    if (next->opened_choices() + 1 == next->choice_count()) window.line.erase(window.line.begin());
    return next;
  }
  return nullptr;
}

void ChoiceWindow::on_choice_ended(const Generation& generation, int choice) {
  if (choice > 0 && entries_.contains(&generation)) count(generation, choice, -1);
}

// A constraint and images travel with each choice, so their bytes count as a token's do.
void ChoiceWindow::count(const Generation& generation, int choice, int sign) {
  const GenerationRequest& request = generation.request();
  const Prompt& prompt = request.prompts[choice / request.n];
  size_t bytes = request.structure.constraint.text.size();
  for (const messages::Image& image : prompt.images) bytes += image.file.size();
  const auto tokens = static_cast<int64_t>(prompt.tokens.size() + bytes / sizeof(model::Token));
  for (Size* sent : {&entries_.at(&generation).sent, &windows_.at(owner_of(generation)).sent}) {
    sent->choices += sign;
    sent->tokens += sign * tokens;
  }
}

int64_t ChoiceWindow::held_back() const {
  int64_t choices = 0;
  for (const auto& [owner, window] : windows_) {
    for (const auto& [place, generation] : window.line)
      choices += generation->choice_count() - generation->opened_choices();
  }
  return choices;
}

}  // namespace lorafleet::gateway
