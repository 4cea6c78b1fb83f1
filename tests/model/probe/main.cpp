// Shows the Python tests what model/ makes of a folder or an id. It exits with 2 for NotFoundError and 1 for
// any other InputError, and prints the message.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <list>
#include <string>
#include <vector>

#include "adapter/adapter.h"
#include "adapter/import/import.h"
#include "adapter/merge/export.h"
#include "base/error.h"
#include "formats/safetensors.h"
#include "hub/locate.h"
#include "model/checkpoint.h"

namespace {

using namespace lorafleet;
using namespace lorafleet::model;

constexpr int kMaxExtraVocab = 256;

void print_spec(const ModelSpec& spec) {
  fmt::print(
      R"({{"parameters": {}, "heads": {}, "kv_heads": {}, "head_dim": {}, "max_positions": {}, "norm_epsilon": {}, )",
      parameter_count(spec), spec.heads, spec.kv_heads, spec.head_dim, spec.max_positions, spec.norm_epsilon);
  fmt::print(R"("frequencies": {}, "long_frequencies": {}, "long_above": {}, "factor": {}, )",
             spec.rope.frequencies, spec.rope.long_frequencies, spec.rope.long_above, spec.rope.factor);
  std::vector<int> windows;
  std::vector<float> attention_scales;
  for (const auto& layer : spec.layers) {
    windows.push_back(layer.window);
    attention_scales.push_back(layer.attention_scale);
  }
  fmt::print("\"windows\": {}, \"attention_scales\": {}, \"fingerprint\": \"{}\"}}\n", windows,
             attention_scales, fingerprint_of(spec));
}

struct OpenAdapter {
  MappedAdapter mapped;
  Adapter adapter;

  OpenAdapter(const std::filesystem::path& folder, const ModelSpec& spec, const AdapterBase& base)
      : mapped(import_adapters(folder, {}).at(0)), adapter(read_adapter(spec, mapped.files(), base)) {}
};

void print_adapter(const std::filesystem::path& model, const std::filesystem::path& folder) {
  const ModelSpec spec = read_spec(model);
  std::optional<Checkpoint> base;
  const auto weights = [&]() -> const Checkpoint* {
    if (!base && (exists(model / kWeightsFile) || exists(model / kWeightsIndexFile)))
      base.emplace(model, spec);
    return base ? &*base : nullptr;
  };
  const OpenAdapter opened(folder, spec,
                           {.name = model.string(), .weights = weights, .max_extra_vocab = kMaxExtraVocab});
  const Adapter& adapter = opened.adapter;
  std::vector<std::string> targets;
  targets.reserve(adapter.targets.size());
  for (const LoraTarget& target : adapter.targets) {
    targets.push_back(fmt::format("[{}, {}, {}, {}]", target.layer, place_of(target.module), target.lora_rank,
                                  target.scale));
  }
  fmt::print("{{\"targets\": [{}], \"warnings\": {}, \"runs_alone\": {:?}}}\n", fmt::join(targets, ", "),
             adapter.warnings, adapter.runs_alone);
}

// DESTINATION DTYPE SHARD_BYTES [FOLDER STRENGTH]...
void merge(const std::filesystem::path& model, std::span<const std::string> arguments) {
  const ModelSpec spec = read_spec(model);
  const Checkpoint base(model, spec);
  std::list<OpenAdapter> adapters;
  std::vector<ExportItem> stack;
  for (size_t i = 3; i + 1 < arguments.size(); i += 2) {
    const OpenAdapter& opened = adapters.emplace_back(
        arguments[i], spec, AdapterBase{.weights = [&] { return &base; }, .max_extra_vocab = kMaxExtraVocab});
    stack.push_back({{&opened.adapter, std::stof(arguments[i + 1])}, opened.mapped.files()});
  }
  uint64_t reported = 0;
  ExportOptions options{.shard_bytes = std::stoull(arguments[2]),
                        .progress = [&](uint64_t written, uint64_t) { reported = written; }};
  for (const DType dtype : {DType::kFloat32, DType::kBfloat16, DType::kFloat16}) {
    if (arguments[1] == name_of(dtype)) options.dtype = dtype;
  }
  const ExportSummary summary = export_merged(model, spec, base, stack, arguments[0], options);
  fmt::print("{{\"bytes\": {}, \"reported\": {}, \"shards\": {}, \"untied\": {}}}\n", summary.bytes, reported,
             summary.shards, summary.untied);
}

void run(const std::vector<std::string>& arguments) {
  const std::string& command = arguments.at(0);
  const std::string& name = arguments.at(1);
  if (command == "spec") {  // FOLDER
    print_spec(read_spec(name));
  } else if (command == "checkpoint") {  // FOLDER
    fmt::print("{{\"tied_head\": {}}}\n", Checkpoint(name, read_spec(name)).tied_head());
  } else if (command == "adapter") {  // MODEL FOLDER
    print_adapter(name, arguments.at(2));
  } else if (command == "merge") {  // MODEL ...
    merge(name, std::span(arguments).subspan(2));
  } else if (command == "locate-adapter") {  // NAME MAX_BYTES
    fmt::print("{:?}\n", locate_adapter(name, std::stoull(arguments.at(2))).string());
  } else {  // config | text | weights, NAME [REVISION]
    const ModelFiles files = command == "weights" ? ModelFiles::kWeights
                             : command == "text"  ? ModelFiles::kText
                                                  : ModelFiles::kConfig;
    fmt::print("{:?}\n", locate_model(name, arguments.size() > 2 ? arguments[2] : "main", files).string());
  }
}

}  // namespace

int main(int argc,
         char** argv) {  // NOLINT(bugprone-exception-escape): any other exception should fail the test.
  try {
    run({argv + 1, argv + argc});
    return 0;
  } catch (const InputError& error) {
    std::fputs(error.what(), stderr);
    return dynamic_cast<const NotFoundError*>(&error) != nullptr ? 2 : 1;
  }
}
