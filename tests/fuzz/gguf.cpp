// Fuzzes a GGUF file: its header, the config and tokenizer that are made of it, and its weights.
#include "adapter/import/gguf.h"

#include "model/gguf/hub_files.h"
#include "model/gguf/weights.h"
#include "tests/fuzz/input.h"

namespace lorafleet::fuzz {
namespace {

void read_rows(const model::Parameters& parameters) {
  if (parameters.quantized) parameters.quantized->check();
  std::vector<float> row(parameters.weight.cols);
  for (int64_t i = 0; i < parameters.weight.rows; ++i)
    parameters.weight.read_row(i, row.data(), DType::kFloat32);
}

model::ModelSpec spec_of(std::string_view config) {
  const std::span bytes = std::as_bytes(std::span(config));
  return model::read_spec(write_folder({{"config.json", {bytes.begin(), bytes.end()}}}, {"config.json"}));
}

void run(std::span<const std::byte> file) {
  const model::Gguf gguf = model::read_gguf(file);
  if (gguf.text("general.type") == "adapter") {
    model::Buffers buffers(file.size());
    model::translate_gguf(spec_of(R"({"model_type": "llama", "hidden_size": 32, "intermediate_size": 32,
                                      "num_attention_heads": 2, "num_hidden_layers": 1, "vocab_size": 8})"),
                          file, buffers);
    return;
  }
  model::text_files_of_gguf(gguf);
  const model::CheckpointTensors tensors =
      model::take_gguf_weights(gguf.tensors, spec_of(model::config_of_gguf(gguf)), model::WeightPart::kAll);
  for (const auto& [place, linear] : tensors.linears) read_rows(linear);
}

}  // namespace
}  // namespace lorafleet::fuzz

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace lorafleet::fuzz;
  refusing([&] { run(std::as_bytes(std::span(data, size))); });
  return 0;
}
