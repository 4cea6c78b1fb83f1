// The weights are one run, row after row, with the earlier code of a byte in its high half. Each block has
// its largest magnitude as its scale. Double quantization stores those as bytes, with a table and scales of
// their own.
#include "model/quantization/methods/bitsandbytes.h"

#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "model/quantization/method.h"

namespace lorafleet::model {
namespace {

constexpr int kNestedCodes = 256;

struct BnbTensors {
  std::string name;
  std::span<const std::byte> codes;
  int64_t block = 0;
  TensorView scales;  // With double quantization, those of the nested blocks.
  std::span<const std::byte> nested_codes;
  std::vector<float> nested_values;
  int64_t nested_block = 0;
  float nested_offset = 0;
};

class BnbMatrix final : public CheckedMatrix {
 public:
  BnbMatrix(WeightFormat weight_format, const StoredLinear& linear, BnbTensors tensors)
      : CheckedMatrix(weight_format, linear.out, linear.in), tensors_(std::move(tensors)) {}

  void read(int64_t row, std::span<uint8_t> codes, std::span<float> scales,
            std::span<uint8_t> zeros) const override {
    const std::byte* pairs = &tensors_.codes[row * in / 2];
    for (int64_t pair = 0; pair < in / 2; ++pair) {
      codes[2 * pair] = std::to_integer<uint8_t>(pairs[pair]) >> 4;
      codes[2 * pair + 1] = std::to_integer<uint8_t>(pairs[pair]) & 15;
    }
    for (int64_t group = 0; group < groups(); ++group)
      scales[group] = scale_of((row * in + group * format.group) / tensors_.block);
    std::ranges::fill(zeros, 0);
  }

 private:
  float scale_of(int64_t block) const {
    const bool is_nested = tensors_.nested_block > 0;
    float scale = 0;
    tensors_.scales.slice({0, 1}, {is_nested ? block / tensors_.nested_block : block, 1})
        .read_row(0, &scale, DType::kFloat32);
    if (!is_nested) return scale;
    return scale * tensors_.nested_values[std::to_integer<size_t>(tensors_.nested_codes[block])] +
           tensors_.nested_offset;
  }

  void check_values() const override {
    for (int64_t block = 0; block * tensors_.block < out * in; ++block) {
      if (!std::isfinite(scale_of(block)))
        throw InputError(
            fmt::format("tensor {} has a scale that is NaN or infinite", in_quotes(tensors_.name)));
    }
  }

  BnbTensors tensors_;
};

std::span<const std::byte> bytes_sized(const StoredTensor& tensor, int64_t size) {
  if (std::ssize(tensor.bytes) != size)
    throw InputError(fmt::format("tensor {} has {} bytes, where the layer needs {}", in_quotes(tensor.name),
                                 tensor.bytes.size(), size));
  return tensor.bytes;
}

void read_bnb_state(const Json& state, const StoredLinear& linear, BnbTensors& own) {
  const std::span<const Json> shape = state.at("shape").as_list();
  if (shape.size() != 2 || shape[0].as_integer(1, INT32_MAX) != linear.out ||
      shape[1].as_integer(1, INT32_MAX) != linear.in)
    state.at("shape").refuse(fmt::format("[{}, {}]", linear.out, linear.in));
  own.block = state.at("blocksize").as_integer(1, INT32_MAX);
  if (state.get("nested_blocksize") == nullptr) return;
  own.nested_block = state.at("nested_blocksize").as_integer(1, INT32_MAX);
  own.nested_offset = static_cast<float>(state.at("nested_offset").as_number());
}

}  // namespace

Method read_bitsandbytes(const Json& config) {
  require_one_of(config, "bnb_4bit_quant_type", {"nf4", "fp4"});
  refuse_if_set(config, "llm_int8_has_fp16_weight", "8-bit layers that keep their floats");
  const Coding four_bits =
      lowercase_text(config, "bnb_4bit_quant_type") == "nf4" ? Coding::kNf4 : Coding::kBnbFp4;
  Method method{.name = "bitsandbytes",
                .usual = {.packing = Packing::kBnb,
                          .format = config.is_set("load_in_8bit")
                                        ? WeightFormat{Coding::kInt8}
                                        : WeightFormat{four_bits, kBnbBlockInputs, BlockScales::kFloat32}}};
  method.skipped.add_all(config.get("llm_int8_skip_modules"));
  return method;
}

std::unique_ptr<CheckedMatrix> claim_bnb_nibbles(Unclaimed& tensors, const StoredLinear& linear) {
  BnbTensors own{.name = linear.path + ".weight"};
  const std::string states = own.name + ".quant_state.bitsandbytes__";
  const bool is_nf4 = !tensors.has(states + "fp4");
  const StoredTensor& state = tensors.take(states + (is_nf4 ? "nf4" : "fp4"));
  within("tensor " + in_quotes(state.name), [&] { read_bnb_state(Json::parse(state.bytes), linear, own); });
  // A block may go on in the next row, so a group is what always lies within one.
  const WeightFormat format = {is_nf4 ? Coding::kNf4 : Coding::kBnbFp4,
                               static_cast<int>(std::gcd(std::gcd(linear.in, own.block), kBnbBlockInputs)),
                               BlockScales::kFloat32};
  if (format.group % 8 != 0)
    throw InputError(fmt::format("tensor {}: its {} inputs and its blocks of {} must be multiples of 8",
                                 in_quotes(own.name), linear.in, own.block));
  const auto is_near = [](float a, float b) { return std::abs(a - b) < 1e-6; };
  if (!std::ranges::equal(tensors.take(own.name + ".quant_map", {16}).floats(), nibble_values_of(format),
                          is_near))
    throw InputError(
        fmt::format("tensor {} has other values than its type", in_quotes(own.name + ".quant_map")));
  own.codes = bytes_sized(tensors.take(own.name), linear.out * linear.in / 2);
  const int64_t blocks = (linear.out * linear.in + own.block - 1) / own.block;
  if (own.nested_block == 0) {
    own.scales = tensors.take(own.name + ".absmax", {blocks});
  } else {
    own.nested_codes = bytes_sized(tensors.take(own.name + ".absmax"), blocks);
    own.nested_values = tensors.take(own.name + ".nested_quant_map", {kNestedCodes}).floats();
    own.scales =
        tensors.take(own.name + ".nested_absmax", {(blocks + own.nested_block - 1) / own.nested_block});
  }
  return std::make_unique<BnbMatrix>(format, linear, std::move(own));
}

}  // namespace lorafleet::model
