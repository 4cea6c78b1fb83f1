// Which weights a cluster serves, so that a worker with another fine-tune of its model is refused.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace lorafleet::scheduler {

// They are the scheduler's own if its model's folder holds any. Otherwise they are the first worker's, and
// the data folder remembers them, so that a stray worker cannot win the race after a restart.
class ClusterWeights {
 public:
  // `fingerprint` is the model's. The data folder must be locked.
  ClusterWeights(const std::filesystem::path& model_folder, const std::string& fingerprint,
                 const std::filesystem::path& data_dir);

  // Takes a worker's model::sample_weights(). From one thread at a time.
  std::optional<std::string> objection_to(const std::vector<float>& sample);

 private:
  void recall();
  void remember() const;

  std::filesystem::path file_;
  std::string model_;  // The file's first line. What was remembered for another model is ignored.
  std::vector<float> sample_;
  std::string origin_;
};

}  // namespace lorafleet::scheduler
