// Puts the vocabulary's slices side by side, and copies drawn tokens between the ranks' slots.
#include "kernels/cpu/collectives/gathering.h"

#include <algorithm>

#include "kernels/cpu/linear/linear.h"

namespace lorafleet::kernels::cpu {

Gathering::Gathering(const Context& context)
    : context_(context),
      own_(allocate_rows(context.setup.limits.max_logit_rows, context.setup.max_rank_vocab())) {
  const model::TpRank tp_rank = context.setup.tp_rank;
  if (tp_rank.leads()) all_ = MappedArray<float>(tp_rank.count * own_->values.size());
}

void Gathering::gather_logits(const CpuRows& whole) {
  const BackendSetup& setup = context_.setup;
  const auto rows = static_cast<int>(context_.step.batch().logit_rows.size());
  if (rows == 0) return;
  setup.collectives->gather(own_->row(0), all_.data(), rows * own_->stride * sizeof(float), nullptr);
  if (!setup.tp_rank.leads()) return;
  const float* from = all_.data();
  for (int index = 0; index < setup.tp_rank.count; ++index) {
    const Range tokens =
        model::vocab_slice(setup.spec.vocab, setup.max_vocab(), {index, setup.tp_rank.count});
    for (int row = 0; row < rows; ++row, from += own_->stride)
      std::copy_n(from, tokens.size, whole.row(row) + tokens.begin);
  }
}

void Gathering::share_tokens() {
  const std::vector<LogitRow>& rows = context_.step.batch().logit_rows;
  if (rows.empty()) return;
  const auto token_after = [&](const LogitRow& row) -> model::Token& {
    return context_.step.slot(row.slot).tokens[row.position + 1];
  };
  tokens_.resize(rows.size());
  std::ranges::transform(rows, tokens_.begin(), token_after);
  context_.setup.collectives->broadcast(tokens_.data(), tokens_.size() * sizeof(model::Token), nullptr);
  for (size_t i = 0; i < rows.size(); ++i) token_after(rows[i]) = tokens_[i];
}

}  // namespace lorafleet::kernels::cpu
