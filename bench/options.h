// The command line that the benchmark programs share.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kernels/tuning.h"
#include "model/spec.h"

namespace lorafleet::bench {

// Consecutive rows of one adapter. Rank 0 is the base model.
struct Share {
  int rows = 0;
  int lora_rank = 0;
};

// A step's rows. Its text is SEGMENTSxROWS@RANKS, where both lists cycle: 64x1@8,16 is 64 rows with an
// adapter each, of ranks 8 and 16 in turn.
struct Mix {
  std::string text;
  std::vector<Share> shares;

  int rows() const;
};

struct Options {
  bool gpu = false;
  int threads = 1;
  DType dtype = DType::kFloat32;
  std::string shapes;
  std::string quantization;
  bool quantize_activations = false;
  kernels::Tuning tuning;
  model::ModelSpec spec;
  std::vector<Mix> mixes;
  int context = 0;
  int prefill_rows = 0;
  int samples = 0;
};

// Parses the arguments, with `default_mixes` if they name none, and returns the exit status of `run`.
int run_program(int argc, char** argv, const std::vector<std::string>& default_mixes,
                const std::function<void(const Options&)>& run);

}  // namespace lorafleet::bench
