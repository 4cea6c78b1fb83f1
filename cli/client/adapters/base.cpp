// Sets up the check of adapters as the scheduler does.
#include "cli/client/adapters/base.h"

#include "adapter/files.h"
#include "base/json.h"
#include "hub/locate.h"

namespace lorafleet::cli::client {

namespace {

using model::ModelFiles;

model::ModelSpec spec_of(const std::string& name, const Options& options) {
  const std::filesystem::path folder = model::locate_model(name, options.revision, ModelFiles::kConfig);
  options.require(exists(folder / "config.json") || !exists(folder / model::kAdapterConfigFile),
                  "the base MODEL first, and then adapters");
  return model::read_spec(folder);
}

}  // namespace

Base::Base(std::string name, const Options& options)
    : name_(std::move(name)),
      options_(options),
      spec_(spec_of(name_, options)),
      checker_(spec_,
               {.name = name_,
                .weights = [this] { return weights_to_compare(); },
                .max_extra_vocab = options.max_extra_vocab},
               [this] { return text_folder(); }) {}

std::filesystem::path Base::text_folder() const {
  return model::locate_model(name_, options_.revision, ModelFiles::kText);
}

const model::Checkpoint& Base::weights() {
  if (!weights_) weights_.emplace(model::locate_model(name_, options_.revision, ModelFiles::kWeights), spec_);
  weights_->release_pages();
  return *weights_;
}

const model::Checkpoint* Base::weights_to_compare() {
  return within("its whole tensors must be compared with the base's weights", [&] { return &weights(); });
}

}  // namespace lorafleet::cli::client
