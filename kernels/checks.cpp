// Holds a batch, and an adapter's pages, to the back end's limits.
#include "kernels/checks.h"

#include <algorithm>

#include "base/error.h"

namespace lorafleet::kernels {
namespace {

bool is_below(int index, int count) { return index >= 0 && index < count; }

}  // namespace

void check_batch(const BackendSetup& setup, const Batch& batch, int pool_pages) {
  const StepLimits& limits = setup.limits;
  const auto check_slot = [&](int slot) { invariant(is_below(slot, limits.max_slots), "a slot exists"); };
  invariant(batch.rows > 0 && batch.rows <= limits.max_rows, "a step has from 1 to max_rows rows");
  invariant(std::ssize(batch.logit_rows) <= limits.max_logit_rows,
            "a step has at most max_logit_rows of those");
  for (const SlotOpening& opening : batch.openings) {
    check_slot(opening.slot);
    const model::Sampling& sampling = opening.sampling;
    invariant(std::ssize(opening.tokens) <= limits.max_model_len, "a slot's tokens fit the context");
    invariant(sampling.logit_bias.size() <= model::kMaxLogitBiases &&
                  sampling.stop_tokens.size() <= model::kMaxStopTokens &&
                  sampling.allowed_tokens.size() <= model::kMaxAllowedTokens &&
                  sampling.barred_sequences.size() <= model::kMaxBarredTokens &&
                  sampling.top_logprobs <= model::kMaxTopLogprobs,
              "a slot's sampling is within its limits");
  }
  for (const PageChange& change : batch.page_changes) {
    check_slot(change.slot);
    invariant(is_below(change.group, setup.pages.cache_groups) && is_below(change.index, setup.table_pages()),
              "a page has a place in the slot's tables");
    invariant(is_below(change.page, pool_pages), "a slot's page lies in the pool");
  }
  for (const TokenChange& change : batch.token_changes) {
    check_slot(change.slot);
    invariant(change.position >= 0 && change.position + std::ssize(change.tokens) <= limits.max_model_len,
              "changed tokens lie within the context");
  }
  for (const auto [from, to] : batch.page_copies)
    invariant(from != to && is_below(from, pool_pages) && is_below(to, pool_pages),
              "a copy joins two pages of the pool");
  int rows = 0;
  for (const Run& run : batch.runs) {
    check_slot(run.slot);
    invariant(run.position >= 0 && run.rows >= 0 && run.position + run.rows <= limits.max_model_len,
              "a run lies within the context");
    invariant(run.sees_until <= limits.max_model_len, "a run sees only the context");
    rows += run.rows;
  }
  invariant(rows == batch.rows, "a step's runs are its rows");
  for (const LogitRow& row : batch.logit_rows)
    invariant(row.position + 1 < limits.max_model_len, "the token after a logit row lies within the context");
}

void check_placement(const BackendSetup& setup, const model::AdapterLayout& layout,
                     const ResidentExtras& extras, std::span<const int> pages, int pool_pages) {
  invariant(std::ssize(pages) >= layout.pages(setup.pages), "an adapter gets enough pages");
  invariant(std::ranges::all_of(pages, [&](int page) { return is_below(page, pool_pages); }),
            "an adapter's pages lie in the pool");
  invariant(extras.vocab <= setup.max_vocab(), "an adapter's vocabulary fits the logits");
}

}  // namespace lorafleet::kernels
