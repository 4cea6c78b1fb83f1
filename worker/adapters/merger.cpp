// Every change starts from the checkpoint, so nothing drifts.
#include "worker/adapters/merger.h"

#include <spdlog/spdlog.h>

#include "base/error.h"
#include "model/quantization/scheme.h"

namespace lorafleet::worker {

Merger::Merger(RankDevices& shards, model::AdapterBase base, Supplier& supplier, StepRunner& ranks)
    : shards_(shards), base_(std::move(base)), supplier_(supplier), ranks_(ranks) {}

void Merger::merge(messages::MergeAdapters order, std::stop_token stop,
                   std::function<void(messages::AdaptersMerged)> on_merged) {
  std::vector<std::string> digests;
  digests.reserve(order.adapters.size());
  for (const messages::AdapterChoice& choice : order.adapters) digests.push_back(choice.digest);
  supplier_.get(std::move(digests), [this, order = std::move(order), stop = std::move(stop),
                                     on_merged = std::move(on_merged)](Supply supply) {
    ranks_.after_steps([=, this, supply = std::move(supply)] {
      if (stop.stop_requested()) return;
      std::string error = refusal_of([&] { fold(order, supply); });
      if (!error.empty()) {
        spdlog::warn("cannot merge: {}", error);
        restore();
      }
      on_merged({std::move(error)});
    });
  });
}

void Merger::unmerge(std::function<void()> then) {
  ranks_.after_steps([this, then = std::move(then)] {
    restore();
    then();
  });
}

void Merger::fold(const messages::MergeAdapters& order, const Supply& supply) {
  if (order.adapters.empty()) return restore();
  check_mergeable(shards_.spec());
  if (!supply.error.empty()) throw InputError(supply.error);
  if (base_.weights() == nullptr)
    throw InputError("a worker with --load-format dummy has no weights to merge into");

  std::vector<model::Adapter> adapters;
  adapters.reserve(supply.contents.size());
  std::vector<model::MergeItem> stack;
  for (size_t i = 0; i < supply.contents.size(); ++i) {
    adapters.push_back(read_adapter(shards_.spec(), supply.contents[i].files, base_));
    if (adapters.back().vocab != shards_.spec().vocab)
      throw InputError("the adapter changes the vocabulary's size");
    stack.push_back({&adapters.back(), order.adapters[i].strength});
  }
  pristine_ = false;
  load(stack);
  spdlog::info("merged {} adapter{} into the weights", stack.size(), stack.size() == 1 ? "" : "s");
}

void Merger::restore() {
  if (pristine_) return;
  load({});
  pristine_ = true;
  spdlog::info("the weights are the base's again");
}

void Merger::load(const std::vector<model::MergeItem>& stack) {
  shards_.for_each([&](int /*index*/, Shard& shard) {
    shard.decoder->replace_weights([&] {
      return load_weights(*shard.backend, shards_.spec(), base_.weights(), stack, shard.setup.tp_rank,
                          shard.setup.offloaded_layers);
    });
  });
}

}  // namespace lorafleet::worker
