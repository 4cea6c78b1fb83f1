// The backward pass of experts, over the step's (row, expert) pairs sorted by expert.
#include <algorithm>
#include <numeric>

#include "worker/training/pass.h"

namespace lorafleet::worker {
namespace {

using namespace kernels;

struct SortedPairs {
  std::vector<int> lists;  // Each place's pair, each place's row, and each pair's place.
  std::vector<RunRows> runs;
  std::vector<RunRows> experts;
};

SortedPairs sort_by_expert(const Pass& pass, std::span<const RoutedPair> routes) {
  const auto count = static_cast<int>(routes.size());
  SortedPairs sorted{.lists = std::vector<int>(size_t{3} * count)};
  const std::span<int> pairs = std::span(sorted.lists).first(count);
  std::iota(pairs.begin(), pairs.end(), 0);
  std::ranges::stable_sort(pairs, {}, [&](int pair) { return routes[pair].expert; });
  const auto extend = [](std::vector<RunRows>& list, const RunRows& next) {
    if (list.empty() || list.back().run != next.run || list.back().expert != next.expert)
      list.push_back(next);
    ++list.back().count;
  };
  for (int place = 0; place < count; ++place) {
    const int row = pairs[place] / pass.setup.spec.experts.active;
    sorted.lists[count + place] = row;
    sorted.lists[2 * count + pairs[place]] = place;
    const auto owner = std::prev(std::ranges::upper_bound(pass.runs, row, {}, &RunRows::first));
    extend(sorted.runs, {owner->run, place, 0, routes[pairs[place]].expert});
    extend(sorted.experts, {nullptr, place, 0, routes[pairs[place]].expert});
  }
  return sorted;
}

void undo_product(const Pass& pass, const SortedPairs& sorted, const Matrix& weight,
                  const LinearBack& layer) {
  pass.device.run(ClearRows{layer.in_gradient});
  for (const RunRows& own : sorted.experts) {
    pass.device.multiply_back(weight, own.expert, layer.y_gradient.row_range(own.first, own.count),
                              layer.in_gradient.row_range(own.first, own.count), pass.space.back_scratch);
  }
  undo_loras(pass, layer, sorted.runs);
}

}  // namespace

// It leaves the routes, and the gradients of their weights, for the router that comes before it.
void undo(Pass& pass, const Taped& taped, const ExpertsArgs& args) {
  Training& device = pass.device;
  const Workspace& space = pass.space;
  const int active = pass.setup.spec.experts.active;
  const int count = pass.rows * active;
  const SortedPairs sorted = sort_by_expert(pass, taped.routes);
  device.upload(space.routes, taped.routes.data(), count * sizeof(RoutedPair));
  device.upload(space.pair_lists, sorted.lists.data(), sorted.lists.size() * sizeof(int));
  const int* places = space.pair_lists + 2 * count;
  const Table outer = space.outer.top(count);
  const Table outer_gradient = space.outer_gradient.top(count);
  const Table gate_up = space.gate_up.top(count);
  const Table inner = space.inner.top(count);
  const Table inner_gradient = space.inner_gradient.top(count);

  const Table sum_gradient = undo_add_and_norm(pass, taped, *args.epilogue, args.out);
  if (args.shared != nullptr) device.run(CopyRows{sum_gradient, pass.gradient(args.shared), true});
  device.run(PairsBack{sum_gradient, args.down.kept.top(count), outer_gradient, space.routes, places,
                       space.weight_gradients, active});
  device.run(CopyRows{.from = args.gate_up.kept, .to = gate_up, .from_rows = space.pair_lists});
  device.run(ActivateRows{args.activation, gate_up, inner});
  undo_product(pass, sorted, *args.down.weight,
               {args.layer, args.down.linear, inner, outer_gradient, inner_gradient});
  device.run(ActivateBack{args.activation, gate_up, inner_gradient});
  device.run(CopyRows{.from = taped.before.at(args.in), .to = outer, .from_rows = space.pair_lists + count});
  undo_product(pass, sorted, *args.gate_up.weight,
               {args.layer, args.gate_up.linear, outer, gate_up, outer_gradient});
  device.run(AddPairs{outer_gradient, pass.gradient(args.in), places, active});
}

}  // namespace lorafleet::worker
