// PEFT's scale is alpha over the rank, so each alpha is written as the scale times the rank.
#include "adapter/import/to_peft.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace lorafleet::model {
namespace {

const char* spelling_of(DType dtype) {
  return dtype == DType::kFloat32 ? "F32" : dtype == DType::kBfloat16 ? "BF16" : "F16";
}

}  // namespace

void Translation::add_linear(const std::string& path, const LoraMatrices& lora) {
  paths_.push_back(path);
  if (lora.a.rows != lora_rank_) other_ranks_[path.substr(path.rfind('.') + 1)] = lora.a.rows;
  add_tensor(path + ".lora_A.weight", lora.a, {lora.a.rows, lora.a.cols});
  add_tensor(path + ".lora_B.weight", lora.b, {lora.b.rows, lora.b.cols});
}

void Translation::add_embedding(const std::string& path, const LoraMatrices& lora) {
  paths_.push_back(path);
  add_tensor(path + ".lora_embedding_A", lora.a, {lora.a.rows, lora.a.cols});
  add_tensor(path + ".lora_embedding_B", lora.b, {lora.b.rows, lora.b.cols});
}

void Translation::add_magnitude(const std::string& path, const TensorView& magnitude) {
  has_magnitudes_ = true;
  add_tensor(path + ".lora_magnitude_vector", magnitude, {magnitude.cols});
}

TensorView Translation::join(std::span<const TensorView> pieces, Join how) {
  TensorView whole{.dtype = pieces.front().dtype};
  for (const TensorView& piece : pieces) {
    if (piece.dtype != whole.dtype) whole.dtype = DType::kFloat32;
    whole.rows += piece.rows;
    whole.cols = how == Join::kDiagonal ? whole.cols + piece.cols : piece.cols;
  }
  const size_t width = size_of(whole.dtype);
  std::byte* data = buffers_.zeros(whole.rows * whole.cols * width).data();
  whole.data = data;
  whole.row_stride = whole.cols;
  int64_t row = 0;
  int64_t col = 0;
  for (const TensorView& piece : pieces) {
    for (int64_t i = 0; i < piece.rows; ++i)
      piece.read_row(i, data + (row++ * whole.cols + col) * width, whole.dtype);
    if (how == Join::kDiagonal) col += piece.cols;
  }
  return whole;
}

void Translation::add_tensor(const std::string& name, TensorView view, const Shape& shape) {
  if (view.col_stride != 1 || view.row_stride != view.cols) view = join({&view, 1}, Join::kRows);
  const size_t size = view.rows * view.cols * size_of(view.dtype);
  tensors_.push_back({"base_model.model." + name, spelling_of(view.dtype), shape, {view.data, size}});
}

SavedAdapter Translation::finish(const std::string& trained_on, std::vector<std::string> warnings) {
  if (paths_.empty()) throw InputError("it holds no LoRA tensors");
  nlohmann::json config = {{"peft_type", "LORA"},
                           {"r", lora_rank_},
                           {"lora_alpha", scale_ * lora_rank_},
                           {"target_modules", paths_},
                           {"use_dora", has_magnitudes_},
                           {"base_model_name_or_path", trained_on}};
  for (const auto& [name, rank] : other_ranks_) {
    config["rank_pattern"][name] = rank;
    config["alpha_pattern"][name] = scale_ * static_cast<double>(rank);
  }
  const std::string text = config.dump();
  return {.config = Json::parse(std::as_bytes(std::span(text))),
          .tensors = std::move(tensors_),
          .warnings = std::move(warnings)};
}

}  // namespace lorafleet::model
