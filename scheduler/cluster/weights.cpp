// The file has a line that names the model, the number of values, and the values.
#include "scheduler/cluster/weights.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <fstream>
#include <iterator>

#include "base/error.h"
#include "model/weight_sample.h"
#include "scheduler/storage/disk.h"

namespace lorafleet::scheduler {

namespace fs = std::filesystem;

ClusterWeights::ClusterWeights(const fs::path& model_folder, const std::string& fingerprint,
                               const fs::path& data_dir)
    : file_(data_dir / "weights.sample"),
      model_(fmt::format("{} {}", fingerprint, fs::absolute(model_folder).string())) {
  try {
    sample_ = model::sample_weights(model_folder);
    origin_ = fmt::format("those in the scheduler's {}", model_folder.string());
  } catch (const InputError& error) {
    spdlog::debug("the first worker's weights will be the cluster's: {}", error.what());
    origin_ = fmt::format(
        "those of the cluster's first worker; to change them, delete {} and restart the scheduler",
        file_.string());
    recall();
  }
}

std::optional<std::string> ClusterWeights::objection_to(const std::vector<float>& sample) {
  if (sample_.empty()) {
    sample_ = sample;
    remember();
  }
  if (model::same_weights(sample, sample_)) return std::nullopt;
  return fmt::format(
      "the scheduler serves another fine-tune or revision of this model: the worker's weights are not {}",
      origin_);
}

void ClusterWeights::recall() {
  std::ifstream file(file_);
  std::string model;
  size_t count = 0;
  if (!std::getline(file, model) || model != model_ || !(file >> count)) return;
  sample_.assign(std::istream_iterator<float>(file), {});
  if (sample_.size() != count) sample_.clear();
}

void ClusterWeights::remember() const {
  const fs::path draft = fs::path(file_).concat(".new");
  try {
    fs::remove(draft);
    append_to(draft, fmt::format("{}\n{}\n{}\n", model_, sample_.size(), fmt::join(sample_, " ")));
    sync_to_disk(draft);
    fs::rename(draft, file_);
  } catch (const fs::filesystem_error& error) {
    spdlog::warn("cannot record the cluster's weights, so a restart forgets them: {}", error.what());
  }
}

}  // namespace lorafleet::scheduler
