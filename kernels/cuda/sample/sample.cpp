// The host's side of sampling.
#include "kernels/cuda/sample/sample.h"

#include <algorithm>
#include <span>

#include "kernels/cuda/tensors.h"
#include "kernels/extras_work.h"

namespace lorafleet::kernels::cuda {
namespace {

constexpr int kMailboxes = 4;  // Two steps in flight, and two whose results are being read.

}  // namespace

class Sampler::Pending final : public PendingStep {
 public:
  Pending(std::shared_ptr<Mailbox> mailbox, int count) : mailbox_(std::move(mailbox)), count_(count) {
    mailbox_->taken = true;
  }
  ~Pending() override { mailbox_->taken = false; }

  std::vector<model::ScoredToken> wait() override {
    wait_for(mailbox_->arrived);
    std::vector<model::ScoredToken> tokens;
    tokens.reserve(count_);
    for (const SampleResult& result :
         std::span(reinterpret_cast<SampleResult*>(mailbox_->results.get()), count_)) {
      tokens.push_back(
          {result.token, result.logprob, {result.top, result.top + result.top_count}, result.rank});
    }
    return tokens;
  }

 private:
  std::shared_ptr<Mailbox> mailbox_;
  size_t count_;
};

Sampler::Sampler(const BackendSetup& setup, const Queue& queue)
    : queue_(queue),
      vocab_(setup.spec.vocab),
      cols_(padded(setup.max_vocab())),
      mask_stride_((setup.max_vocab() + 31) / 32),
      rows_(setup.limits.max_logit_rows),
      adjusted_(rows_.size() * cols_),
      masks_(rows_.size() * mask_stride_),
      results_(rows_.size()) {
  for (int i = 0; i < kMailboxes; ++i) add_mailbox();
}

void Sampler::stage(const Batch& batch, Upload& upload) {
  std::vector<SampleRow> rows;
  rows.reserve(batch.logit_rows.size());
  const std::vector<int> vocabs = logit_vocabs(batch, vocab_);
  for (const LogitRow& row : batch.logit_rows)
    rows.push_back({row.row, row.slot, row.position + 1, row.use, vocabs[rows.size()]});
  upload.add(rows_, rows);
  row_count_ = static_cast<int>(rows.size());
  result_count_ = 0;
  batch_ = &batch;
  upload_ = &upload;
  staged_rows_ = std::move(rows);
}

// Behind the forward pass on the stream, so the device works while the host finds them.
void Sampler::send_masks() {
  const std::vector<TokenMask> masks = batch_->masks();
  for (size_t i = 0; i < staged_rows_.size(); ++i) {
    SampleRow& row = staged_rows_[i];
    if (row.use == LogitUse::kScore) continue;
    row.mask_words = std::min(static_cast<int>(masks[i].size()), mask_stride_);
    upload_->add(masks_.data() + i * mask_stride_,
                 std::vector(masks[i].begin(), masks[i].begin() + row.mask_words));
  }
  upload_->add(rows_, staged_rows_);
  upload_->send();
}

void Sampler::select(const uint16_t* in, uint16_t* out, int cols) const {
  if (row_count_ > 0) gather_rows(queue_, rows_.data(), row_count_, in, out, cols);
}

void Sampler::sample(const SlotsView& slots, const float* logits) {
  if (row_count_ == 0) return;
  if (batch_->masks) send_masks();
  sample_rows(
      queue_,
      {slots, rows_.data(), logits, adjusted_.data(), cols_, results_.data(), masks_.data(), mask_stride_},
      row_count_);
  result_count_ = row_count_;
}

std::unique_ptr<PendingStep> Sampler::send_results() {
  const auto free = std::ranges::find_if(mailboxes_, [](const auto& mailbox) { return !mailbox->taken; });
  std::shared_ptr<Mailbox> mailbox = free != mailboxes_.end() ? *free : add_mailbox();
  if (result_count_ > 0) {
    check(cudaMemcpyAsync(mailbox->results.get(), results_.data(), result_count_ * sizeof(SampleResult),
                          cudaMemcpyDeviceToHost, queue_.stream),
          "fetching a step's results");
  }
  record(mailbox->arrived, queue_.stream);
  return std::make_unique<Pending>(std::move(mailbox), result_count_);
}

std::shared_ptr<Sampler::Mailbox> Sampler::add_mailbox() {
  auto mailbox = std::make_shared<Mailbox>();
  mailbox->results = make_pinned(std::max<size_t>(results_.size(), 1) * sizeof(SampleResult));
  mailbox->arrived = make_event();
  return mailboxes_.emplace_back(std::move(mailbox));
}

}  // namespace lorafleet::kernels::cuda
