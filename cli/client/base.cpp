// Sets up the check of adapters as the scheduler does.
#include "cli/client/base.h"

#include "model/formats/json.h"
#include "model/hub.h"

namespace lorafleet::cli::client {

using model::ModelFiles;

Base::Base(std::string name, const Options& options)
    : name_(std::move(name)),
      options_(options),
      spec_(model::read_spec(model::locate_model(name_, options.revision, ModelFiles::kConfig))) {}

model::Adapter Base::check(std::span<const model::AdapterFile> files) {
  return model::read_adapter(
      spec_, files,
      {.name = name_, .weights = [this] { return &weights(); }, .max_extra_vocab = options_.max_extra_vocab});
}

const model::Checkpoint& Base::weights() {
  if (weights_) {
    weights_->release_pages();
    return *weights_;
  }
  return *model::within("its whole tensors must be compared with the base's weights", [&] {
    return &weights_.emplace(model::locate_model(name_, options_.revision, ModelFiles::kWeights), spec_);
  });
}

}  // namespace lorafleet::cli::client
