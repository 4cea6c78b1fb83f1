// The step rung: a whole decode step of the decoder, from its upload to its tokens, against its floor.
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <stdexcept>

#include "bench/stand.h"
#include "bench/work.h"
#include "worker/model/decoder.h"

namespace lorafleet::bench {
namespace {

using kernels::Batch;
using kernels::LogitUse;

const model::Sampling kScored = {.temperature = 0, .top_logprobs = 0};
constexpr int kCheckedRows = 4;

kernels::StepLimits limits_for(const Options& options) {
  int rows = 0;
  for (const Mix& mix : options.mixes) rows = std::max(rows, mix.rows());
  return {.max_rows = std::max(rows, options.prefill_rows),
          .max_logit_rows = rows,
          .max_slots = rows,
          .max_model_len = options.context + 1};
}

// Each row of a mix is a request. The step that is timed decodes their last position again and again.
class StepBench {
 public:
  explicit StepBench(const Options& options)
      : options_(options),
        max_rows_(limits_for(options).max_rows),
        stand_(options, options.spec, limits_for(options),
               [&](const Mix& mix, int page_tokens) {
                 return mix.rows() * ((options.context - 1) / page_tokens + 1);
               }),
        decoder_(stand_.backend(), options.spec, nullptr) {}

  void run(const Mix& mix) {
    const Batch decode = decode_batch(mix);
    prefill(decode, kScored);
    const double error = check(mix, decode);
    const double prefill_seconds = prefill(decode, {.temperature = 1});

    Batch base = decode;
    base.segments = base.logit_segments = {{0, decode.rows, {}}};
    auto seconds = stand_.time({[&] { return decoder_.run(decode); }, [&] { return decoder_.run(base); }});
    const double step = median(seconds[0]);
    const Work base_work = work_of_base(options_, mix);
    const Work added_work = work_of_adapters(options_, mix);
    const double floor =
        floor_seconds({base_work.bytes + added_work.bytes, base_work.products + added_work.products});
    for (size_t i = 0; i < seconds[0].size(); ++i) seconds[0][i] -= seconds[1][i];
    stand_.report(
        "step", mix,
        fmt::format(R"("context": {}, "step_ms": {:.3f}, "floor_ms": {:.3f}, "over_floor": {:.2f}, )"
                    R"("base_ms": {:.3f}, "adapters_ms": {:.3f}, "adapters_floor_ms": {:.3f}, )"
                    R"("tokens_per_s": {:.0f}, "prefill_tokens_per_s": {:.0f}, "error": {:.1e})",
                    options_.context, step * 1e3, floor * 1e3, step / floor, median(seconds[1]) * 1e3,
                    median(seconds[0]) * 1e3, floor_seconds(added_work) * 1e3, decode.rows / step,
                    decode.rows * (options_.context - 1) / prefill_seconds, error));
  }

 private:
  Batch decode_batch(const Mix& mix) const {
    Batch batch;
    const std::vector<AdapterName> names = adapters_of(mix);
    for (size_t share = 0; share < names.size(); ++share) {
      batch.segments.push_back({batch.rows, mix.shares[share].rows, stand_.stack_of(names[share])});
      for (int i = 0; i < mix.shares[share].rows; ++i, ++batch.rows) {
        batch.runs.push_back({batch.rows, options_.context - 1, 1});
        batch.logit_rows.push_back({batch.rows, batch.rows, options_.context - 1, LogitUse::kSample});
      }
    }
    batch.logit_segments = batch.segments;
    return batch;
  }

  // Opens the slots, and computes all but their last position. Returns the seconds taken.
  double prefill(const Batch& decode, const model::Sampling& sampling) {
    const auto start = std::chrono::steady_clock::now();
    std::unique_ptr<kernels::PendingStep> earlier;
    Batch batch;
    const auto flush = [&] {
      auto later = decoder_.run(batch);
      if (earlier) earlier->wait();
      earlier = std::move(later);
      batch = {};
    };
    for (const kernels::Segment& segment : decode.segments) {
      for (int slot = segment.first_row; slot < segment.first_row + segment.rows; ++slot) {
        stand_.open(batch, slot, options_.context, sampling);
        for (int position = 0; position < options_.context - 1;) {
          const int rows = std::min(options_.context - 1 - position, max_rows_ - batch.rows);
          batch.runs.push_back({slot, position, rows});
          batch.segments.push_back({batch.rows, rows, segment.adapters});
          batch.rows += rows;
          position += rows;
          if (batch.rows == max_rows_) flush();
        }
      }
    }
    if (batch.rows > 0) flush();
    earlier->wait();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  // The log-probability of the token that `slot` drew, in a step of its own.
  double score_alone(const Batch& decode, int slot, const std::vector<kernels::WeightedAdapter>& adapters) {
    // A delta net's state has moved on.
    if (options_.spec.delta.used()) prefill(decode, kScored);
    const int position = options_.context - 1;
    const Batch batch = {.rows = 1,
                         .runs = {{slot, position, 1}},
                         .segments = {{0, 1, adapters}},
                         .logit_rows = {{0, slot, position, LogitUse::kScore}},
                         .logit_segments = {{0, 1, adapters}}};
    return decoder_.run(batch)->wait().at(0).logprob;
  }

  // Rows must give in the batch what they give alone, and something else without their adapters. Returns the
  // mean difference of the former, in log-probability.
  double check(const Mix& mix, const Batch& decode) {
    const std::vector<model::ScoredToken> tokens = decoder_.run(decode)->wait();
    if (std::ranges::count(tokens, model::kNoToken, &model::ScoredToken::token) > 0) {
      throw std::runtime_error(fmt::format("{}: a row's logits are not finite", mix.text));
    }
    const int checked = std::min(kCheckedRows, static_cast<int>(decode.segments.size()));
    double error = 0;
    double moved = 0;
    bool adapted = false;
    for (int i = 0; i < checked; ++i) {
      const kernels::Segment& segment = decode.segments[(i + 1) * decode.segments.size() / checked - 1];
      const int slot = segment.first_row + segment.rows - 1;
      moved = std::max(moved, std::abs(score_alone(decode, slot, {}) - tokens[slot].logprob));
      error += std::abs(score_alone(decode, slot, segment.adapters) - tokens[slot].logprob) / checked;
      adapted |= !segment.adapters.empty();
    }
    const double tolerance = options_.dtype == DType::kFloat32 ? 1e-3 : 5e-2;
    if (!(error < tolerance) || (adapted && !(moved > 2 * tolerance))) {
      throw std::runtime_error(
          fmt::format("{}: log-probabilities differ by {} from a row alone, and by {} from the base",
                      mix.text, error, moved));
    }
    return error;
  }

  double floor_seconds(const Work& work) const {
    return stand_.ceilings().floor_seconds(work.bytes, 2 * work.products);
  }

  const Options& options_;
  int max_rows_;
  Stand stand_;
  worker::Decoder decoder_;
};

}  // namespace
}  // namespace lorafleet::bench

int main(int argc, char** argv) {
  using namespace lorafleet::bench;
  return run_program(argc, argv, {"1x1@16", "16x1@16", "64x1@16"}, [](const Options& options) {
    StepBench bench(options);
    for (const Mix& mix : options.mixes) bench.run(mix);
  });
}
