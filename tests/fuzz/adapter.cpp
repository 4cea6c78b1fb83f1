// Fuzzes a model's config.json and shard index, and an adapter's files in every format against that model.
#include "adapter/adapter.h"

#include "formats/safetensors.h"
#include "tests/fuzz/input.h"

namespace lorafleet::fuzz {
namespace {

// The readers check these against the files' bounds; ASan checks the readers.
void read_whole(const TensorView& view) {
  std::vector<float> row(view.cols);
  for (int64_t i = 0; i < view.rows; ++i) view.read_row(i, row.data(), DType::kFloat32);
}

void run(const Files& files) {
  if (const auto index = files.find(model::kWeightsIndexFile); index != files.end())
    model::read_shard_index(index->second);
  const model::ModelSpec spec = model::read_spec(write_folder(files, {"config.json"}));
  std::vector<model::AdapterFile> content;
  for (const auto& [name, bytes] : files) content.push_back({name, bytes});
  const model::Adapter adapter = model::read_adapter(spec, content, {.name = "base", .max_extra_vocab = 4});
  for (size_t i = 0; i < adapter.targets.size(); ++i) {
    const model::LoraTarget& target = adapter.targets[i];
    const model::LoraMatrices& lora = adapter.matrices.at(i);
    invariant(lora.a.rows == target.lora_rank && lora.b.cols == target.lora_rank &&
                  lora.a.cols == shape_of(spec, target.module).in,
              "a LoRA has its module's shape");
    read_whole(lora.a);
    read_whole(lora.b);
  }
}

}  // namespace
}  // namespace lorafleet::fuzz

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace lorafleet::fuzz;
  refusing([&] { run(split_files(data, size)); });
  return 0;
}
