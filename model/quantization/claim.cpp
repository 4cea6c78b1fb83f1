// The names, types and shapes of each packing's tensors.
#include "model/quantization/claim.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "base/json.h"
#include "model/quantization/methods/bitsandbytes.h"
#include "model/quantization/stored_matrix.h"

namespace lorafleet::model {
namespace {

using Unit = CodeGrid::Unit;

constexpr int64_t kWordBytes = 4;
constexpr uint32_t kSignBit = 0x80;  // Adding it makes a signed byte an unsigned code.

int64_t divided_up(int64_t count, int64_t size) { return (count + size - 1) / size; }

class Claim {
 public:
  Claim(Unclaimed& tensors, const StoredLinear& linear, const Storage& storage)
      : unclaimed_(tensors),
        linear_(linear),
        storage_(storage),
        bits_(bits_of(storage.format.coding)),
        groups_(storage.format.group == 0 ? 1 : divided_up(linear.in, storage.format.group)) {}

  StoredMatrix::Tensors take_all() {
    if (storage_.packing == Packing::kBnb || storage_.packing == Packing::kPaddle) {
      storage_.packing == Packing::kBnb ? take_bnb_bytes() : take_paddle();
      return std::move(taken_);
    }
    const bool by_columns = storage_.packing == Packing::kGptq || storage_.packing == Packing::kAwq;
    by_columns ? take_columns() : take_rows();
    take_groups(by_columns ? "g_idx" : "weight_g_idx");
    return std::move(taken_);
  }

  InputTerms take_input_terms() {
    InputTerms terms;
    // An input with a zero point is rounded row by row instead.
    if (!has("input_zero_point")) terms.scale = take_input_scale(unclaimed_, linear_.path + ".input_scale");
    if (storage_.packing != Packing::kPaddle) return terms;
    terms.scale = take_input_scale(unclaimed_, linear_.path + ".activation_scale");
    terms.rotation = storage_.rotation;
    if (terms.rotation > 0 && linear_.in % terms.rotation != 0) {
      throw InputError(fmt::format("the hadamard_block_size {} does not divide the {} inputs of {}",
                                   terms.rotation, linear_.in, in_quotes(linear_.path)));
    }
    for (const auto& [suffix, values] :
         {std::pair("shift_bias", &terms.shifts), {"smooth_weight", &terms.smoothing}}) {
      if (!has(suffix)) continue;
      const StoredTensor& tensor = take(suffix);
      if (!storage_.smoothed) {
        throw InputError(fmt::format("tensor {} needs shift or smooth to be true in quantization_config",
                                     in_quotes(tensor.name)));
      }
      *values = tensor.view({linear_.in}).floats();
      if (!std::ranges::all_of(*values, [](float value) { return std::isfinite(value); }))
        throw InputError(fmt::format("tensor {} holds a NaN or an infinity", in_quotes(tensor.name)));
    }
    return terms;
  }

 private:
  // A row's scale is stored as its largest magnitude.
  void take_bnb_bytes() {
    taken_.codes = {
        take_codes("weight", "I8", {linear_.out, linear_.in}), Unit::kByte, 8, linear_.in, 1, kSignBit};
    read_row_scales(take("SCB"));
    taken_.scale_factor = 1 / kLargestInt8;
    if (!has("weight_format")) return;
    const StoredTensor& order = take("weight_format");
    if (std::ranges::count(order.bytes, std::byte{0}) != std::ssize(order.bytes))
      throw InputError(
          fmt::format("tensor {} says that the weights are ordered for one GPU; save them again with today's "
                      "bitsandbytes",
                      in_quotes(order.name)));
  }

  void take_paddle() {
    const bool is_fp8 = storage_.format.coding == Coding::kFp8;
    StoredTensor codes = take("quant_weight");
    if (is_fp8 && (codes.dtype == "I8" || codes.dtype == "U8"))
      codes.dtype = "F8_E4M3";  // Paddle has no such type.
    taken_.codes_name = codes.name;
    taken_.codes = {bytes_of(codes, is_fp8 ? "F8_E4M3" : "I8", {linear_.in, linear_.out}),
                    Unit::kByte,
                    8,
                    1,
                    linear_.out,
                    is_fp8 ? 0 : kSignBit};
    const StoredTensor& scales = take("weight_scale");
    if (storage_.format.group == 0) {
      read_row_scales(scales);
      return;
    }
    taken_.scales_name = scales.name;
    taken_.block_rows = storage_.block_rows;
    taken_.scales = scales.view({groups_, divided_up(linear_.out, storage_.block_rows)}).transposed();
  }

  // GPTQ and AWQ: the outputs are the last dimension of every tensor.
  void take_columns() {
    const int64_t out = linear_.out;
    const int64_t zero_words = words_of(out);
    const bool is_awq = storage_.packing == Packing::kAwq;
    const Unit across = is_awq ? Unit::kAwqWordOfRows : Unit::kWordOfRows;
    const Shape shape = is_awq ? Shape{linear_.in, zero_words} : Shape{words_of(linear_.in), out};
    taken_.codes = {take_codes("qweight", "I32", shape), is_awq ? across : Unit::kWordOfColumns, bits_,
                    kWordBytes, kWordBytes * shape[1]};
    // GPTQModel subtracts from whole words, so a zero point of 0 borrows from the next, and the carry repays
    // it.
    const uint32_t ones = bits_ == 4 ? 0x11111111 : 0x01010101;
    taken_.zeros = {bytes_of(take("qzeros"), "I32", {groups_, zero_words}),
                    across,
                    bits_,
                    kWordBytes,
                    kWordBytes * zero_words,
                    storage_.zeros_less_one ? ones : 0};
    const StoredTensor& scales = take("scales");
    taken_.scales_name = scales.name;
    taken_.scales = scales.view({groups_, out}).transposed();
  }

  // FP8 and compressed-tensors: the outputs are the first.
  void take_rows() {
    const int64_t in = linear_.in;
    if (storage_.packing == Packing::kRows) {
      taken_.codes = {take_codes("weight_packed", "I32", {linear_.out, words_of(in)}), Unit::kWordOfColumns,
                      bits_, kWordBytes * words_of(in), kWordBytes};
      if (has("weight_shape")) take("weight_shape");
    } else {
      const bool is_fp8 = storage_.format.coding == Coding::kFp8;
      taken_.codes = {take_codes("weight", is_fp8 ? "F8_E4M3" : "I8", {linear_.out, in}),
                      Unit::kByte,
                      8,
                      in,
                      1,
                      is_fp8 ? 0 : kSignBit};
    }
    // Both names stand for what the codes are multiplied by.
    const StoredTensor& scales = take(has("weight_scale_inv") ? "weight_scale_inv" : "weight_scale");
    const Shape shape = read_row_scales(scales);
    if (storage_.asymmetric || has("weight_zero_point")) read_row_zeros(take("weight_zero_point"), shape);
  }

  // Returns the shape that they are stored in.
  Shape read_row_scales(const StoredTensor& scales) {
    const auto is_one = [](int64_t size) { return size == 1; };
    const bool whole_rows = storage_.format.group == 0;
    taken_.scales_name = scales.name;
    taken_.block_rows =
        whole_rows && std::ranges::all_of(scales.shape, is_one) ? linear_.out : storage_.block_rows;
    const int64_t blocks = divided_up(linear_.out, taken_.block_rows);
    const bool is_flat = whole_rows && scales.shape.size() < 2;
    Shape shape = !is_flat ? Shape{blocks, groups_} : scales.shape.empty() ? Shape{} : Shape{blocks};
    if (storage_.format.coding == Coding::kFp8 && scales.dtype == "F8_E8M0") {
      taken_.exponents = bytes_of(scales, scales.dtype, shape);
      return shape;
    }
    StoredTensor grid = scales;
    if (scales.shape == shape) grid.shape = {blocks, groups_};
    taken_.scales = grid.view({blocks, groups_});
    return shape;
  }

  // Early versions of compressed-tensors stored the zero points of symmetric weights too, and unpacked.
  void read_row_zeros(const StoredTensor& zeros, const Shape& scales_shape) {
    if (!storage_.asymmetric) {
      if (std::ranges::count(zeros.bytes, std::byte{0}) == std::ssize(zeros.bytes)) return;
      throw InputError(
          fmt::format("tensor {} is not all zeros, though the config calls the weights symmetric",
                      in_quotes(zeros.name)));
    }
    if (zeros.dtype == "I32") {
      const int64_t blocks = divided_up(linear_.out, taken_.block_rows);
      taken_.zeros = {bytes_of(zeros, "I32", {words_of(blocks), groups_}), Unit::kWordOfRows, bits_,
                      kWordBytes * groups_, kWordBytes};
      return;
    }
    const uint8_t middle = middle_of(storage_.format.coding);
    taken_.zeros = {bytes_of(zeros, "I8", scales_shape), Unit::kByte, 8, groups_, 1, middle};
    const auto is_code = [&](std::byte zero) {
      return ((std::to_integer<int>(zero) + middle) & 0xff) >> bits_ == 0;
    };
    if (!std::ranges::all_of(zeros.bytes, is_code))
      throw InputError(
          fmt::format("tensor {} holds a zero point beyond {} bits", in_quotes(zeros.name), bits_));
  }

  void take_groups(std::string_view suffix) {
    if (!storage_.act_order && !has(suffix)) return;
    const StoredTensor& tensor = take(suffix);
    const std::byte* data = bytes_of(tensor, "I32", {linear_.in});
    std::vector<int32_t> groups(linear_.in);
    std::memcpy(groups.data(), data, tensor.bytes.size());
    // That is how compressed-tensors marks an order that was never set.
    if (storage_.packing == Packing::kRows && std::ranges::count(groups, -1) == linear_.in) return;
    const int64_t size = storage_.format.group == 0 ? linear_.in : storage_.format.group;
    for (int64_t input = 0; input < linear_.in; ++input) {
      if (groups[input] < 0 || groups[input] >= groups_) {
        throw InputError(fmt::format("tensor {} puts input {} in group {}, and there are {} groups",
                                     in_quotes(tensor.name), input, groups[input], groups_));
      }
      if (groups[input] != input / size) taken_.groups = data;
    }
  }

  int64_t words_of(int64_t codes) const { return divided_up(codes * bits_, 32); }
  bool has(std::string_view suffix) const {
    return unclaimed_.has(fmt::format("{}.{}", linear_.path, suffix));
  }
  const StoredTensor& take(std::string_view suffix) {
    return unclaimed_.take(fmt::format("{}.{}", linear_.path, suffix));
  }

  const std::byte* take_codes(std::string_view suffix, std::string_view dtype, const Shape& shape) {
    const StoredTensor& tensor = take(suffix);
    taken_.codes_name = tensor.name;
    return bytes_of(tensor, dtype, shape);
  }

  // `dtype` is I32, or a type of one byte.
  const std::byte* bytes_of(const StoredTensor& tensor, std::string_view dtype, const Shape& shape) const {
    if (tensor.dtype != dtype || tensor.shape != shape) {
      throw InputError(fmt::format("tensor {} is {} of {}, where {} needs {} of {}", in_quotes(tensor.name),
                                   tensor.shape, in_quotes(tensor.dtype), describe(storage_), shape,
                                   in_quotes(dtype)));
    }
    int64_t size = dtype == "I32" ? kWordBytes : 1;
    for (const int64_t dimension : shape) size *= dimension;
    if (size != std::ssize(tensor.bytes)) {
      throw InputError(fmt::format("tensor {}: its shape {} of {} does not fit its {} bytes",
                                   in_quotes(tensor.name), shape, dtype, tensor.bytes.size()));
    }
    return tensor.bytes.data();
  }

  Unclaimed& unclaimed_;
  const StoredLinear& linear_;
  const Storage& storage_;
  int bits_;
  int64_t groups_;
  StoredMatrix::Tensors taken_;
};

}  // namespace

bool is_stored_quantized(const Unclaimed& tensors, const std::string& path) {
  constexpr std::array kEndings = {".qweight",       ".weight_packed", ".weight_scale", ".weight_scale_inv",
                                   ".weight.absmax", ".SCB",           ".quant_weight"};
  return std::ranges::any_of(kEndings, [&](const char* ending) { return tensors.has(path + ending); });
}

std::unique_ptr<CheckedMatrix> claim_quantized(Unclaimed& tensors, const StoredLinear& linear,
                                               const Storage& storage) {
  if (storage.packing == Packing::kBnb && storage.format.in_blocks())
    return claim_bnb_nibbles(tensors, linear);
  Claim claim(tensors, linear, storage);
  auto matrix = std::make_unique<StoredMatrix>(storage.format, linear.out, linear.in, claim.take_all());
  matrix->input = claim.take_input_terms();
  return matrix;
}

float take_input_scale(Unclaimed& tensors, const std::string& name) {
  if (!tensors.has(name)) return 0;
  const StoredTensor& tensor = tensors.take(name);
  const std::vector<float> scales = tensor.view(tensor.shape).floats();
  const auto is_usable = [](float scale) { return std::isnormal(scale) && scale > 0; };
  return !scales.empty() && std::ranges::all_of(scales, is_usable) ? std::ranges::max(scales) : 0;
}

void drop_zero_bias(Unclaimed& tensors, const StoredLinear& linear) {
  const std::string name = linear.path + ".bias";
  if (!tensors.has(name)) return;
  if (std::ranges::count(tensors.take(name, {linear.out}).floats(), 0.0F) != linear.out)
    throw InputError(
        fmt::format("tensor {} is not all zeros, and config.json gives that layer no bias", in_quotes(name)));
}

bool quantizes_activations(std::string_view tensor_name) {
  constexpr std::array<std::string_view, 14> kNames = {
      "input_scale",       "input_zero_point", "input_scale_ub", "activation_scale", "output_scale",
      "output_zero_point", "kv_scale",         "k_scale",        "v_scale",          "q_scale",
      "prob_scale",        "k_zero_point",     "v_zero_point",   "q_zero_point"};
  return std::ranges::count(kNames, tensor_name.substr(tensor_name.rfind('.') + 1)) > 0;
}

}  // namespace lorafleet::model
