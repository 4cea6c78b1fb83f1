// The end of a step: choosing the logit rows, drawing tokens, and bringing the results back.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "kernels/backend.h"
#include "kernels/cuda/device/device.h"
#include "kernels/cuda/device/upload.h"
#include "kernels/cuda/slots.h"

namespace lorafleet::kernels::cuda {

struct SampleRow {
  int row = 0;
  int slot = 0;
  int position = 0;  // Of the token to draw or score.
  LogitUse use = LogitUse::kSample;
  int vocab = 0;
  int mask_words = 0;  // 0 if it has no mask.
};

struct SampleResult {
  model::Token token = 0;
  float logprob = 0;
  int top_count = 0;
  int rank = 0;
  model::TokenValue top[model::kMaxTopLogprobs];
};

struct SampleCall {
  SlotsView slots;
  const SampleRow* rows = nullptr;
  const float* logits = nullptr;  // [rows, cols]
  float* adjusted = nullptr;      // [rows, cols]: scratch space.
  int cols = 0;
  SampleResult* results = nullptr;
  const uint32_t* masks = nullptr;  // [rows, mask_stride]
  int mask_stride = 0;
};

void gather_rows(const Queue& queue, const SampleRow* rows, int count, const uint16_t* in, uint16_t* out,
                 int cols);
void sample_rows(const Queue& queue, const SampleCall& call, int count);

class Sampler {
 public:
  Sampler(const BackendSetup& setup, const Queue& queue);

  void stage(const Batch& batch, Upload& upload);
  void select(const uint16_t* in, uint16_t* out, int cols) const;
  void sample(const SlotsView& slots, const float* logits);
  // Ends the step. Its results are those of sample(), or none if that was not called.
  std::unique_ptr<PendingStep> send_results();
  void poison() const { adjusted_.poison(queue_.stream); }

 private:
  // Where one step's results land on the host.
  struct Mailbox {
    PinnedBytes results;
    Event arrived;
    std::atomic<bool> taken = false;
  };
  class Pending;

  void send_masks();
  std::shared_ptr<Mailbox> add_mailbox();

  Queue queue_;
  int vocab_;  // The base's.
  int cols_;
  int mask_stride_;
  DeviceArray<SampleRow> rows_;
  DeviceArray<float> adjusted_;
  DeviceArray<uint32_t> masks_;
  DeviceArray<SampleResult> results_;
  std::vector<std::shared_ptr<Mailbox>> mailboxes_;
  const Batch* batch_ = nullptr;  // These three are the staged step's.
  Upload* upload_ = nullptr;
  std::vector<SampleRow> staged_rows_;
  int row_count_ = 0;
  int result_count_ = 0;
};

}  // namespace lorafleet::kernels::cuda
