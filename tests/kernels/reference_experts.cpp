// Routing as model::Experts defines it, and each chosen expert as an MLP of its own.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "tests/kernels/reference.h"
#include "tests/kernels/reference_math.h"

namespace lorafleet::kernels {
namespace {

using model::Module;

// Keeps the `count` best of `candidates`, and returns how far the worst of them leads the rest.
double keep_best(std::vector<int>& candidates, const std::vector<double>& merits, size_t count) {
  std::ranges::stable_sort(candidates, std::greater(), [&](int index) { return merits[index]; });
  const double lead = count < candidates.size() ? merits[candidates[count - 1]] - merits[candidates[count]]
                                                : std::numeric_limits<double>::infinity();
  candidates.resize(count);
  return lead;
}

}  // namespace

Routing route(const model::Experts& experts, std::vector<double> scores, const Grid& choice_bias) {
  const bool sigmoid = experts.scoring == model::Scoring::kSigmoid;
  // A softmax keeps the order of the logits. A sigmoid moves by at most a quarter of what its logit does.
  std::vector<double> merits = scores;
  for (int expert = 0; sigmoid && expert < experts.count; ++expert) {
    scores[expert] = 1 / (1 + std::exp(-scores[expert]));
    merits[expert] = 4 * (scores[expert] + choice_bias.values[expert]);
  }
  if (!sigmoid) softmax(scores);

  const int size = experts.count / experts.groups;
  std::vector<double> group_merits(experts.groups);
  for (int group = 0; group < experts.groups; ++group) {
    std::vector<double> own(merits.begin() + group * size, merits.begin() + (group + 1) * size);
    std::ranges::sort(own, std::greater());
    group_merits[group] = sigmoid ? (own[0] + own[1]) / 2 : own[0];
  }
  std::vector<int> groups(experts.groups);
  std::iota(groups.begin(), groups.end(), 0);
  Routing routing;
  routing.lead = keep_best(groups, group_merits, experts.active_groups);
  for (int expert = 0; expert < experts.count; ++expert) {
    if (std::ranges::count(groups, expert / size) > 0) routing.experts.push_back(expert);
  }
  routing.lead = std::min(routing.lead, keep_best(routing.experts, merits, experts.active));

  double total = 0;
  for (const int expert : routing.experts) total += scores[expert];
  for (const int expert : routing.experts)
    routing.weights.push_back(experts.scale * scores[expert] / (experts.normalize ? total : 1));
  return routing;
}

void Reference::experts(int layer, const LinearWeights& gate_up, const LinearWeights& down) {
  const Grid& in = buffers_.at(Buffer::kHidden);
  Grid y = spec_.experts.shared_intermediate > 0 ? buffers_.at(Buffer::kShared) : Grid(in.rows, spec_.hidden);
  for (const Segment& segment : batch_.segments) {
    std::map<int, std::array<ModuleWeights, 3>> mlps;
    for (int row = segment.first_row; row < segment.first_row + segment.rows; ++row) {
      const Routing& routing = routings_.at(row);
      for (size_t choice = 0; choice < routing.experts.size(); ++choice) {
        const int expert = routing.experts[choice];
        if (!mlps.contains(expert)) {
          mlps[expert] = {merged(gate_up.parts[2 * expert], segment, {layer, Module::kExpertGate, expert}),
                          merged(gate_up.parts[2 * expert + 1], segment, {layer, Module::kExpertUp, expert}),
                          merged(down.parts[expert], segment, {layer, Module::kExpertDown, expert})};
        }
        const std::array<ModuleWeights, 3>& mlp = mlps[expert];
        const std::vector<double> gate = times(mlp[0], in.row(row));
        std::vector<double> inner = times(mlp[1], in.row(row));
        for (size_t i = 0; i < inner.size(); ++i) inner[i] *= activate(spec_.activation, gate[i]);
        const std::vector<double> out = times(mlp[2], inner.data());
        for (int col = 0; col < y.cols; ++col) y.row(row)[col] += routing.weights[choice] * out[col];
      }
    }
  }
  add_and_norm(layer, model::Linear::kExpertDown, y, down.norm);
}

}  // namespace lorafleet::kernels
