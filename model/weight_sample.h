// A few values from all over a checkpoint, which tell two fine-tunes of one model apart.
#pragma once

#include <filesystem>
#include <span>
#include <vector>

namespace lorafleet::model {

// Of the weights as they are stored, however the files divide them. Throws InputError, as Checkpoint does.
// Peers compare these, so a change to what is sampled is a change of protocol.
std::vector<float> sample_weights(const std::filesystem::path& folder);

// A copy in another number type counts as the same.
bool same_weights(std::span<const float> a, std::span<const float> b);

}  // namespace lorafleet::model
