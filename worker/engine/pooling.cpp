// A head has few outputs and reads one vector a request, so the host computes it.
#include "worker/engine/pooling.h"

#include <numeric>

namespace lorafleet::worker {

ClassifierHead head_of(const TensorView& weights) {
  return std::make_shared<const std::vector<float>>(weights.floats());
}

std::vector<PooledRun> plan_pooling(const messages::Step& step, const ResidentParts& residents,
                                    const ClassifierHead& of_base) {
  std::vector<PooledRun> pooled;
  int index = 0;
  int end = 0;
  for (const messages::Segment& segment : step.segments) {
    for (const int segment_end = index + segment.runs; index < segment_end; ++index) {
      const messages::Run& run = step.runs[index];
      end += run.rows;
      if (run.pooled_rows == 0) continue;
      PooledRun& own = pooled.emplace_back(PooledRun{index, {end - run.pooled_rows, run.pooled_rows}});
      if (run.pooling == model::Pooling::kWeightedMean) own.first_weight = run.position + 1;
      if (!run.classifies) continue;
      if (!segment.adapters.empty())
        own.classifier = residents.at(segment.adapters.front().resident).classifier;
      if (!own.classifier) own.classifier = of_base;
    }
  }
  return pooled;
}

std::vector<float> pool_run(const Decoder& decoder, const PooledRun& run) {
  const std::vector<float> states = decoder.final_states(run.rows);
  const size_t hidden = states.size() / run.rows.size;
  std::vector<float> sum(hidden);
  for (int64_t row = 0; row < run.rows.size; ++row) {
    const auto weight = static_cast<float>(run.first_weight == 0 ? 1 : run.first_weight + row);
    for (size_t col = 0; col < hidden; ++col) sum[col] += weight * states[row * hidden + col];
  }
  if (!run.classifier) return sum;
  std::vector<float> scores(run.classifier->size() / hidden);
  for (size_t label = 0; label < scores.size(); ++label)
    scores[label] = static_cast<float>(
        std::inner_product(sum.begin(), sum.end(), &(*run.classifier)[label * hidden], 0.0));
  return scores;
}

}  // namespace lorafleet::worker
