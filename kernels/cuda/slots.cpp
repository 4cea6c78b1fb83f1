// Turns a batch's slot changes into writes to device memory. These happen at once, so none may overlap
// another.
#include "kernels/cuda/slots.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace lorafleet::kernels::cuda {

Slots::Slots(const BackendSetup& setup, cudaStream_t stream)
    : max_tokens_(setup.limits.max_model_len),
      table_pages_(setup.table_pages()),
      max_pages_(setup.pages.cache_groups * table_pages_),
      rows_(setup.limits.max_rows),
      settings_(setup.limits.max_slots),
      biases_(settings_.size() * model::kMaxLogitBiases),
      stop_tokens_(settings_.size() * model::kMaxStopTokens),
      allowed_tokens_(settings_.size() * model::kMaxAllowedTokens),
      barred_sequences_(settings_.size() * model::kMaxBarredTokens),
      tokens_(settings_.size() * max_tokens_),
      pages_(settings_.size() * max_pages_) {
  settings_.fill_bytes(0, stream);
  tokens_.fill_bytes(0, stream);
  pages_.fill_bytes(0, stream);
}

void Slots::stage(const Batch& batch, int bucket, Upload& upload) const {
  std::vector<bool> opened(settings_.size());
  for (auto opening = batch.openings.rbegin(); opening != batch.openings.rend(); ++opening) {
    if (!opened[opening->slot]) stage_opening(*opening, upload);
    opened[opening->slot] = true;
  }
  for (const TokenChange& change : batch.token_changes)
    upload.add(tokens_.data() + static_cast<size_t>(change.slot) * max_tokens_ + change.position,
               change.tokens);
  stage_pages(batch.page_changes, upload);
  stage_rows(batch.runs, bucket, upload);
}

SlotsView Slots::view() const {
  return {rows_.data(),
          settings_.data(),
          biases_.data(),
          stop_tokens_.data(),
          allowed_tokens_.data(),
          barred_sequences_.data(),
          tokens_.data(),
          pages_.data(),
          max_tokens_,
          max_pages_,
          table_pages_};
}

void Slots::stage_opening(const SlotOpening& opening, Upload& upload) const {
  const model::Sampling& sampling = opening.sampling;
  const size_t slot = opening.slot;
  upload.add_value(settings_.data() + slot,
                   SlotSettings{.seed = sampling.seed,
                                .choice = sampling.choice,
                                .temperature = sampling.temperature,
                                .top_p = sampling.top_p,
                                .top_k = sampling.top_k,
                                .min_p = sampling.min_p,
                                .presence_penalty = sampling.presence_penalty,
                                .frequency_penalty = sampling.frequency_penalty,
                                .repetition_penalty = sampling.repetition_penalty,
                                .min_tokens = sampling.min_tokens,
                                .top_logprobs = sampling.top_logprobs,
                                .biases = static_cast<int>(sampling.logit_bias.size()),
                                .stop_tokens = static_cast<int>(sampling.stop_tokens.size()),
                                .allowed_tokens = static_cast<int>(sampling.allowed_tokens.size()),
                                .barred_tokens = static_cast<int>(sampling.barred_sequences.size()),
                                .processed_logprobs = sampling.processed_logprobs,
                                .prompt_length = opening.prompt_length,
                                .long_rope = opening.long_rope});
  upload.add(biases_.data() + slot * model::kMaxLogitBiases, sampling.logit_bias);
  upload.add(stop_tokens_.data() + slot * model::kMaxStopTokens, sampling.stop_tokens);
  upload.add(allowed_tokens_.data() + slot * model::kMaxAllowedTokens, sampling.allowed_tokens);
  upload.add(barred_sequences_.data() + slot * model::kMaxBarredTokens, sampling.barred_sequences);
  upload.add(tokens_.data() + slot * max_tokens_, opening.tokens);
}

// Neighbouring entries travel together. Of two changes to one entry, the later counts.
void Slots::stage_pages(std::span<const PageChange> changes, Upload& upload) const {
  std::vector<std::pair<size_t, int>> entries;
  entries.reserve(changes.size());
  for (const PageChange& change : changes) {
    const size_t first_of_slot = static_cast<size_t>(change.slot) * max_pages_;
    entries.emplace_back(first_of_slot + change.group * table_pages_ + change.index, change.page);
  }
  std::stable_sort(entries.begin(), entries.end(),
                   [](const auto& a, const auto& b) { return a.first < b.first; });

  std::vector<int> pages;
  size_t first = 0;
  for (const auto& [entry, page] : entries) {
    if (entry > first + pages.size()) {
      upload.add(pages_.data() + first, pages);
      pages.clear();
      first = entry;
    }
    pages.resize(entry - first + 1);
    pages.back() = page;
  }
  upload.add(pages_.data() + first, pages);
}

void Slots::stage_rows(std::span<const Run> runs, int bucket, Upload& upload) const {
  std::vector<RowPlace> rows;
  rows.reserve(bucket);
  for (const Run& run : runs) {
    for (int i = 0; i < run.rows; ++i) rows.push_back({run.slot, run.position + i});
  }
  rows.resize(bucket);
  upload.add(rows_, rows);
}

}  // namespace lorafleet::kernels::cuda
