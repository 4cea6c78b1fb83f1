// What a model or an adapter is for: generating text, classifying it or embedding it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace lorafleet::model {

enum class TaskKind : uint8_t { kGenerate, kClassify, kEmbed };

// Which final hidden states of a prompt make its vector. A weighted mean counts position i, from 1, i times.
enum class Pooling : uint8_t { kNone, kLast, kMean, kWeightedMean };

enum class ScoreActivation : uint8_t { kSoftmax, kSigmoid, kNone };

struct TaskSpec {
  TaskKind kind = TaskKind::kGenerate;
  std::vector<std::string> labels;
  ScoreActivation activation = ScoreActivation::kSoftmax;
  int32_t pad_token = -1;            // A classifier reads the last token that is not this one.
  Pooling pooling = Pooling::kNone;  // kNone if its files do not say.
  bool normalized = true;            // An embedding is scaled to length 1.
  std::string prefix;                // It goes before each text that is embedded.
  // Of an activated LoRA, which applies from the last of these in a prompt on.
  std::vector<int32_t> invocation;

  bool operator==(const TaskSpec&) const = default;
};

// The rows of an image's tokens in a prompt: those of the whole image, or of one tile.
struct ImageSpan {
  int32_t position = 0;
  int32_t rows = 0;
  int32_t cols = 0;

  int end() const { return position + rows * cols; }
  bool operator==(const ImageSpan&) const = default;
};

}  // namespace lorafleet::model
