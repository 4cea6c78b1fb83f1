// Every change starts from the checkpoint, so nothing drifts.
#include "worker/merger.h"

#include <spdlog/spdlog.h>

#include "config/error.h"

namespace lorafleet::worker {

Merger::Merger(kernels::Backend& backend, const model::ModelSpec& spec, model::AdapterBase base,
               Supplier& supplier, Rank& rank)
    : backend_(backend), spec_(spec), base_(std::move(base)), supplier_(supplier), rank_(rank) {}

void Merger::merge(messages::MergeAdapters order, std::stop_token stop,
                   std::function<void(messages::AdaptersMerged)> on_merged) {
  std::vector<std::string> digests;
  digests.reserve(order.adapters.size());
  for (const messages::AdapterChoice& choice : order.adapters) digests.push_back(choice.digest);
  supplier_.get(std::move(digests), [this, order = std::move(order), stop = std::move(stop),
                                     on_merged = std::move(on_merged)](Supply supply) {
    rank_.after_steps([=, this, supply = std::move(supply)](Decoder& decoder) {
      if (stop.stop_requested()) return;
      std::string error = refusal_of([&] { fold(decoder, order, supply); });
      if (!error.empty()) {
        spdlog::warn("cannot merge: {}", error);
        restore(decoder);
      }
      on_merged({std::move(error)});
    });
  });
}

void Merger::unmerge(std::function<void()> then) {
  rank_.after_steps([this, then = std::move(then)](Decoder& decoder) {
    restore(decoder);
    then();
  });
}

void Merger::fold(Decoder& decoder, const messages::MergeAdapters& order, const Supply& supply) {
  if (order.adapters.empty()) return restore(decoder);
  if (!supply.error.empty()) throw InputError(supply.error);
  const model::Checkpoint* checkpoint = base_.weights();
  if (checkpoint == nullptr)
    throw InputError("a worker with --load-format dummy has no weights to merge into");

  std::vector<model::Adapter> adapters;
  adapters.reserve(supply.contents.size());
  std::vector<model::MergeItem> stack;
  for (size_t i = 0; i < supply.contents.size(); ++i) {
    adapters.push_back(read_adapter(spec_, supply.contents[i].files, base_));
    if (adapters.back().vocab != spec_.vocab) throw InputError("the adapter changes the vocabulary's size");
    stack.push_back({&adapters.back(), order.adapters[i].strength});
  }
  pristine_ = false;
  decoder.replace_weights([&] { return load_weights(backend_, spec_, checkpoint, stack); });
  spdlog::info("merged {} adapter{} into the weights", stack.size(), stack.size() == 1 ? "" : "s");
}

void Merger::restore(Decoder& decoder) {
  if (pristine_) return;
  decoder.replace_weights([this] { return load_weights(backend_, spec_, base_.weights()); });
  pristine_ = true;
  spdlog::info("the weights are the base's again");
}

}  // namespace lorafleet::worker
