// Fits a request to an empty replica.
#include "scheduler/capacity.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

namespace lorafleet::scheduler {
namespace {

// An adapter that a stack names twice lies in the pool once.
int adapter_pages(const Request& request, const Capacity& capacity) {
  std::map<std::string_view, int> by_digest;
  for (size_t i = 0; i < request.adapter_sizes.size(); ++i) {
    by_digest[request.submit.adapters[i].digest] = capacity.pages_of(request.adapter_sizes[i]);
  }
  int pages = 0;
  for (const auto& [digest, count] : by_digest) pages += count;
  return pages;
}

}  // namespace

int Capacity::max_tokens_for(const Request& request) const {
  const messages::Submit& submit = request.submit;
  if (!submit.open_ended) return submit.max_tokens;
  // The last token is drawn but never read, so it needs no page.
  const int64_t pooled = int64_t{replica.pages - adapter_pages(request, *this)} * replica.page_tokens + 1;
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
  const int for_tokens = pages_for(tokens - 1);
  const int for_adapters = adapter_pages(request, *this);
  if (for_tokens + for_adapters > replica.pages) {
    return fmt::format(
        "it needs {} pages for its {} tokens and {} for its adapters, and the pool has {}; "
        "shorten it or raise --pool-memory",
        for_tokens, tokens, for_adapters, replica.pages);
  }
  return std::nullopt;
}

}  // namespace lorafleet::scheduler
