// Puts the vocabulary's slices side by side, and copies drawn tokens between the ranks' slots.
#include "kernels/cuda/collectives/gathering.h"

namespace lorafleet::kernels::cuda {

Gathering::Gathering(const BackendSetup& setup, cudaStream_t stream)
    : setup_(setup),
      own_(setup.limits.max_logit_rows, setup.max_rank_vocab(), DType::kFloat32, stream),
      all_(setup.tp_rank.leads() ? row_floats() * setup.limits.max_logit_rows * setup.tp_rank.count : 0),
      places_(setup.limits.max_logit_rows),
      tokens_(places_.size()) {}

void Gathering::stage(const Batch& batch, Upload& upload) {
  std::vector<RowPlace> places;
  places.reserve(batch.logit_rows.size());
  for (const LogitRow& row : batch.logit_rows) places.push_back({row.slot, row.position + 1});
  upload.add(places_, places);
  rows_ = static_cast<int>(places.size());
}

void Gathering::gather_logits(const Queue& queue, const CudaRows& whole) const {
  if (rows_ == 0) return;
  const model::TpRank tp_rank = setup_.tp_rank;
  const size_t rank_floats = rows_ * row_floats();
  setup_.collectives->gather(own_.floats(), tp_rank.leads() ? all_.data() : nullptr,
                             rank_floats * sizeof(float), queue.stream);
  if (!tp_rank.leads()) return;
  for (int index = 0; index < tp_rank.count; ++index) {
    const Range tokens = model::vocab_slice(setup_.spec.vocab, setup_.max_vocab(), {index, tp_rank.count});
    check(cudaMemcpy2DAsync(whole.floats() + tokens.begin, padded(whole.cols()) * sizeof(float),
                            all_.data() + index * rank_floats, row_floats() * sizeof(float),
                            tokens.size * sizeof(float), rows_, cudaMemcpyDeviceToDevice, queue.stream),
          "joining the ranks' logits");
  }
}

void Gathering::share_tokens(const Queue& queue, const SlotsView& slots) const {
  if (rows_ == 0) return;
  const bool leads = setup_.tp_rank.leads();
  if (leads) move_tokens(queue, slots, places_.data(), tokens_.data(), rows_, TokenMove::kFromSlots);
  setup_.collectives->broadcast(tokens_.data(), rows_ * sizeof(model::Token), queue.stream);
  if (!leads) move_tokens(queue, slots, places_.data(), tokens_.data(), rows_, TokenMove::kToSlots);
}

}  // namespace lorafleet::kernels::cuda
