// weights_probe FOLDER OUTPUT [fp8|int8|int4] writes each linear layer of a checkpoint to OUTPUT as float32,
// and prints their paths, shapes and formats. It exits with 1 for an InputError, and prints the message.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <fstream>
#include <map>

#include "model/checkpoint.h"
#include "model/family.h"
#include "model/quantization/scheme.h"

namespace {

using namespace lorafleet;
using namespace lorafleet::model;

void run(const std::vector<std::string>& arguments) {
  using enum config::Rounding;
  const std::map<std::string, config::Rounding> roundings = {{"fp8", kFp8}, {"int8", kInt8}, {"int4", kInt4}};
  ModelSpec spec = read_spec(arguments.at(0));
  if (arguments.size() > 2) round_at_load(spec, roundings.at(arguments[2]));
  const Checkpoint checkpoint(arguments[0], spec);
  std::ofstream output(arguments.at(1), std::ios::binary);
  std::vector<std::string> layers;
  for (const StoredLinear& linear : stored_linears(spec)) {
    std::vector<float> values(linear.in);
    WeightFormat format;
    for (const StoredLinear::Part& part : linear.parts) {
      const TensorView weights = checkpoint.weight(linear.layer, part.module, linear.expert);
      if (weights.quantized != nullptr) format = weights.quantized->format;
      for (int64_t row = 0; row < weights.rows; ++row) {
        weights.read_row(row, values.data(), DType::kFloat32);
        output.write(reinterpret_cast<const char*>(values.data()), std::ssize(values) * sizeof(float));
      }
    }
    const bool as_planned = format == spec.quantization.format_of(linear.layer, linear.parts.front().module);
    layers.push_back(fmt::format(R"({:?}: {{"shape": [{}, {}], "quantized": {}, "as_planned": {}}})",
                                 linear.path, linear.out, linear.in, format.quantized(), as_planned));
  }
  fmt::print("{{\"description\": {:?}, \"layers\": {{{}}}}}\n", spec.quantization.description,
             fmt::join(layers, ", "));
}

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): any other exception should fail the test.
int main(int argc, char** argv) {
  try {
    run({argv + 1, argv + argc});
    return 0;
  } catch (const InputError& error) {
    std::fputs(error.what(), stderr);
    return 1;
  }
}
