// Shows the Python tests what model/ makes of a folder or an id. It exits with 2 for NotFoundError and 1 for
// any other InputError, and prints the message.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <string>
#include <vector>

#include "config/error.h"
#include "model/adapter.h"
#include "model/adapter_files.h"
#include "model/checkpoint.h"
#include "model/formats/mapped_file.h"
#include "model/hub.h"

namespace {

using namespace lorafleet;
using namespace lorafleet::model;

void print_spec(const ModelSpec& spec) {
  fmt::print(
      R"({{"parameters": {}, "heads": {}, "kv_heads": {}, "head_dim": {}, "max_positions": {}, "norm_epsilon": {}, )",
      parameter_count(spec), spec.heads, spec.kv_heads, spec.head_dim, spec.max_positions, spec.norm_epsilon);
  fmt::print(R"("frequencies": {}, "long_frequencies": {}, "long_above": {}, "factor": {}, )",
             spec.rope.frequencies, spec.rope.long_frequencies, spec.rope.long_above, spec.rope.factor);
  fmt::print("\"windows\": {}, \"attention_scales\": {}, \"fingerprint\": \"{}\"}}\n", spec.windows,
             spec.attention_scales, fingerprint_of(spec));
}

void print_adapter(const std::filesystem::path& model, const std::filesystem::path& folder) {
  const ModelSpec spec = read_spec(model);
  std::vector<MappedFile> mapped;
  std::vector<AdapterFile> files;
  for (const std::string& name : adapter_file_names(folder))
    files.push_back({name, mapped.emplace_back(folder / name).bytes()});
  std::optional<Checkpoint> base;
  const Adapter adapter =
      read_adapter(spec, files, {.weights = [&] { return base ? &*base : &base.emplace(model, spec); }});
  std::vector<std::string> targets;
  targets.reserve(adapter.targets.size());
  for (const LoraTarget& target : adapter.targets) {
    targets.push_back(fmt::format("[{}, {}, {}, {}]", target.layer, static_cast<int>(target.module),
                                  target.lora_rank, target.scale));
  }
  fmt::print("{{\"targets\": [{}], \"warnings\": {}}}\n", fmt::join(targets, ", "), adapter.warnings);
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
