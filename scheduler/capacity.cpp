// Fits a request to an empty replica.
#include "scheduler/capacity.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

namespace lorafleet::scheduler {

int Capacity::first_page_read(int group, int position) const {
  return windows[group] == 0 ? 0 : std::max(0, position + 1 - windows[group]) / replica.page_tokens;
}

int Capacity::most_pages(int group) const {
  constexpr int kStepsInFlight = 2;
  // One more page, since the window may begin within one.
  return windows[group] == 0 ? pages_for(replica.max_model_len)
                             : pages_for(windows[group] + kStepsInFlight * replica.max_rows) + 1;
}

int Capacity::kv_pages(int pages_of_positions) const {
  int pages = state_pages;
  for (int group = 0; group < groups(); ++group) pages += std::min(pages_of_positions, most_pages(group));
  return pages;
}

// An adapter that a stack names twice lies in the pool once.
int Capacity::adapter_pages(const Request& request) const {
  const std::vector<messages::AdapterChoice>& choices = request.submit.adapters;
  int pages = 0;
  for (size_t i = 0; i < request.adapter_sizes.size(); ++i) {
    const auto first = std::ranges::find(choices, choices[i].digest, &messages::AdapterChoice::digest);
    if (&*first == &choices[i]) pages += pages_of(request.adapter_sizes[i]);
  }
  return pages;
}

int Capacity::max_tokens_for(const Request& request) const {
  const messages::Submit& submit = request.submit;
  if (!submit.open_ended) return submit.max_tokens;
  const int available = replica.pages - adapter_pages(request);
  const auto lengths = std::views::iota(1, pages_for(replica.max_model_len) + 1);
  const int64_t fitting =
      std::ranges::partition_point(lengths, [&](int pages) { return kv_pages(pages) <= available; }) -
      lengths.begin();
  // The last token is drawn but never read, so it needs no page.
  const int64_t pooled = fitting * replica.page_tokens + 1;
  const int room =
      static_cast<int>(std::clamp<int64_t>(pooled, 0, replica.max_model_len)) - submit.prompt_length;
  return std::min(submit.max_tokens, std::max(room, request.generated() + 1));
}

std::optional<std::string> Capacity::misfit(const Request& request) const {
  const int tokens = request.submit.prompt_length + max_tokens_for(request);
  if (tokens > replica.max_model_len) {
    return fmt::format("its {} tokens exceed the worker's --max-model-len of {}", tokens,
                       replica.max_model_len);
  }
  if (request.row_groups() > replica.max_row_groups) {
    return fmt::format(
        "its adapters need {} groups of ranks a row, and a step has room for {}; raise --max-step-rows",
        request.row_groups(), replica.max_row_groups);
  }
  if (replica.two_way_images && !request.submit.images.empty()) {
    const model::ImageSpan& span = request.submit.images.front().spans.front();
    const int room = std::min(request.scoring() ? replica.max_logit_rows : replica.max_rows,
                              replica.max_row_groups / std::max(1, request.row_groups()));
    if (span.rows * span.cols > room) {
      return fmt::format(
          "an image's {} tokens must share a step, which has room for {}; raise --max-step-rows{}",
          span.rows * span.cols, room, request.scoring() ? " and --max-running-requests" : "");
    }
  }
  const int for_tokens = kv_pages(pages_for(request.pools() ? tokens : tokens - 1));
  const int for_adapters = adapter_pages(request);
  if (for_tokens + for_adapters > replica.pages) {
    return fmt::format(
        "it needs {} pages for its {} tokens and {} for its adapters, and the pool has {}; "
        "shorten it or raise --pool-memory",
        for_tokens, tokens, for_adapters, replica.pages);
  }
  return std::nullopt;
}

}  // namespace lorafleet::scheduler
