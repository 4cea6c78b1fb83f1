// Goes over the base's linear layers, and gathers each one's rows from where the converter put them.
#include "adapter/import/gguf.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <utility>

#include "adapter/import/to_peft.h"
#include "formats/gguf/file.h"
#include "model/family.h"
#include "model/gguf/places.h"
#include "model/gguf/tensors.h"

namespace lorafleet::model {
namespace {

constexpr std::string_view kGgufA = ".weight.lora_a";
constexpr std::string_view kGgufB = ".weight.lora_b";

class GgufAdapterReader {
 public:
  GgufAdapterReader(const ModelSpec& spec, const Gguf& gguf, int lora_rank, Buffers& buffers)
      : spec_(spec),
        lora_rank_(lora_rank),
        translation_(lora_rank, scale_of(gguf, lora_rank), buffers),
        tensors_(gguf.tensors) {}

  SavedAdapter read() {
    if (has_("token_embd")) {
      const WeightNames& names = family_named(spec_.family).names;
      translation_.add_embedding(body_path(names, names.token_embedding),
                                 {take("token_embd", kGgufA, {spec_.vocab, lora_rank_}).transposed(),
                                  take("token_embd", kGgufB, {spec_.hidden, lora_rank_})});
    }
    for (const StoredLinear& linear : stored_linears(spec_)) add_linear(linear);
    if (const auto unexplained = tensors_.first_not_taken())
      throw InputError(fmt::format("tensor {} is no LoRA of a linear layer of this {} model",
                                   in_quotes(*unexplained), spec_.family));
    return translation_.finish("", {});
  }

 private:
  static double scale_of(const Gguf& gguf, int lora_rank) {
    const double alpha = gguf.number("adapter.lora.alpha").value_or(0);
    if (std::abs(alpha) > 1e20) throw InputError("adapter.lora.alpha is too large");
    return alpha == 0 ? 1 : alpha / lora_rank;
  }

  TensorView take(const std::string& module, std::string_view ending, const Shape& shape) {
    return tensors_.take(module + std::string(ending)).view(shape);
  }

  TensorView gathered(TensorView view, const std::vector<int32_t>& rows) {
    view.rows = std::ssize(rows);
    view.row_order = rows.data();
    return translation_.join({&view, 1}, Translation::Join::kRows);
  }

  LoraMatrices lora_at(const GgufPlace& place, const StoredLinear& linear) {
    const auto of_expert = [&](std::string_view ending, int64_t rows, int64_t cols) {
      const Shape shape =
          is_expert(linear.parts.front().module) ? Shape{spec_.experts.count, rows, cols} : Shape{rows, cols};
      return take(place.name, ending, shape).slice({linear.expert * rows, rows}, {0, cols});
    };
    TensorView a = of_expert(kGgufA, lora_rank_, place.in);
    if (!place.runs.empty()) {
      const auto size = static_cast<int32_t>(place.in / std::ssize(place.runs));
      std::vector<int32_t> inputs(place.in);
      for (int32_t input = 0; input < place.in; ++input)
        inputs[input] = place.runs[input / size] * size + input % size;
      a = gathered(a.transposed(), inputs).transposed();
    }
    return {a, gathered(of_expert(kGgufB, place.stored_rows, lora_rank_), place.rows)};
  }

  // Parts that the converter split up have an A each, and so add up to a higher rank.
  void add_linear(const StoredLinear& linear) {
    std::vector<TensorView> a;
    std::vector<TensorView> b;
    std::string last_name;
    for (const StoredLinear::Part& part : linear.parts) {
      const GgufPlace place = gguf_place(spec_, linear.layer, part.module, has_);
      if (b.empty() && !has_(place.name)) return;
      const LoraMatrices own = lora_at(place, linear);
      if (std::exchange(last_name, place.name) != place.name) a.push_back(own.a);
      b.push_back(own.b);
    }
    using enum Translation::Join;
    translation_.add_linear(
        linear.path, {a.size() == 1 ? a.front() : translation_.join(a, kRows),
                      b.size() == 1 ? b.front() : translation_.join(b, a.size() == 1 ? kRows : kDiagonal)});
  }

  const ModelSpec& spec_;
  int lora_rank_;
  Translation translation_;
  GgufTensors tensors_;
  HasGgufModule has_ = [this](const std::string& name) { return tensors_.has(name + std::string(kGgufA)); };
};

}  // namespace

SavedAdapter translate_gguf(const ModelSpec& spec, std::span<const std::byte> file, Buffers& buffers) {
  const Gguf gguf = read_gguf(file);
  if (gguf.text("adapter.type") != "lora")
    throw InputError("the GGUF file holds no LoRA adapter; is it a model?");
  const auto first_b = std::ranges::find_if(
      gguf.tensors, [](const StoredTensor& tensor) { return tensor.name.ends_with(kGgufB); });
  if (first_b == gguf.tensors.end()) throw InputError("it holds no LoRA tensors");
  SavedAdapter saved = GgufAdapterReader(spec, gguf, static_cast<int>(first_b->shape.back()), buffers).read();
  if (const std::vector<double> tokens = gguf.numbers("adapter.alora.invocation_tokens"); !tokens.empty())
    saved.config.set(
        Json::parse_any(fmt::format(R"({{"alora_invocation_tokens":[{}]}})", fmt::join(tokens, ",")))
            .as_members()
            .front());
  return saved;
}

}  // namespace lorafleet::model
