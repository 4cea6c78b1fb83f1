// The choice that computed the last page goes on writing to it, but only behind the prompt.
#include "scheduler/batcher/shared_prompts.h"

#include <utility>

namespace lorafleet::scheduler {

std::vector<int> SharedPrompts::last_pages_for(const Request& request, PrefixKeys& keys,
                                               std::span<const PageTable> cached, const Pool& pool) const {
  if (request.shared_prompt() == messages::RequestId{} || cached.front().end() != last_page_of(request))
    return {};
  std::vector<int> pages;
  for (int group = 0; group < std::ssize(cached); ++group) {
    const std::optional<int> page = pool.find_prefix(keys.of_last_page(group, request.submit.tokens));
    if (!page) return {};
    pages.push_back(*page);
  }
  return pages;
}

void SharedPrompts::on_admitted(Admission& admission) {
  const messages::RequestId prompt = admission.request.shared_prompt();
  const Reservation& reservation = admission.reservation;
  const bool leaves_something =
      reservation.state.empty() ? admission.open_rows() > 1 : !reservation.snapshots.empty();
  admission.computes_for_others = prompt != messages::RequestId{} && leaves_something;
  if (admission.computes_for_others) being_computed_.insert(prompt);
}

void SharedPrompts::on_computed(Admission& admission, int positions, Pool& pool) {
  Reservation& reservation = admission.reservation;
  if (!reservation.copied_pages.empty()) pool.release(std::exchange(reservation.copied_pages, {}), {});
  if (!reservation.state.empty()) {
    if (reservation.snapshots.empty()) on_left(admission);
    return;
  }
  const Request& request = admission.request;
  if (!admission.computes_for_others || positions < request.submit.prompt_length) return;
  const auto prompt = std::span(request.submit.tokens).first(request.submit.prompt_length);
  for (int group = 0; group < std::ssize(reservation.tables); ++group) {
    const PageTable& table = reservation.tables[group];
    pool.publish_prefix(admission.keys.of_last_page(group, prompt),
                        table.pages[last_page_of(request) - table.first]);
  }
  on_left(admission);
}

void SharedPrompts::on_left(Admission& admission) {
  if (std::exchange(admission.computes_for_others, false))
    being_computed_.erase(admission.request.submit.first_of_prompt);
}

}  // namespace lorafleet::scheduler
