// Reads vision_config and the processor's files. The defaults are those of transformers' classes.
#include <fmt/format.h>

#include <cmath>

#include "base/mapped_file.h"
#include "images/decode.h"
#include "model/config/parts.h"
#include "model/vision/spec.h"

namespace lorafleet::model {
namespace {

constexpr int kMaxPatch = 256;
constexpr int kMaxMerge = 16;

struct TowerDefaults {
  int layers = 12;
  int hidden = 1152;
  int intermediate = 3072;
  int heads = 16;
  int patch = 16;
};

VisionSpec read_tower(const Json& config, const TowerDefaults& usual) {
  VisionSpec vision{.depth = size_of_any(config, {"depth", "num_hidden_layers"}, usual.layers, 1, kMaxLayers),
                    .patch = required_size(config, "patch_size", usual.patch, kMaxPatch)};
  ModelSpec& tower = vision.tower;
  tower = {.layers = std::vector<LayerSpec>(vision.depth + 1),
           .hidden = required_size(config, "hidden_size", usual.hidden, kMaxHidden),
           .intermediate = required_size(config, "intermediate_size", usual.intermediate, kMaxIntermediate),
           .heads = size_of_any(config, {"num_heads", "num_attention_heads"}, usual.heads, 1, kMaxHeads),
           .vocab = 8,  // It has no tokens, and a back end wants some.
           .norm = NormKind::kLayer,
           .norm_epsilon = read_norm_epsilon(config, "layer_norm_eps", 1e-6),
           .activation = read_activation(config, "hidden_act", "gelu_pytorch_tanh"),
           .gated_mlp = false};
  tower.kv_heads = tower.heads;
  tower.head_dim = tower.hidden / tower.heads;
  check_heads(tower);
  for (LayerSpec& layer : std::span(tower.layers).subspan(1)) layer.kv_source = 0;
  return vision;
}

int token_in(const Json& whole, std::initializer_list<std::string_view> keys, int usual) {
  return size_of_any(whole, keys, usual, 0, kMaxVocab);
}

int size_under(const Json& pixels, std::string_view group, std::string_view key, int usual, int most) {
  return pixels.is_set(group) ? size_of_any(pixels.at(group), {key}, usual, 1, most) : usual;
}

void read_pixels(const Json& pixels, int usual_filter, std::array<double, 2> usual_mean_and_spread,
                 VisionSpec& vision) {
  // Pillow's numbers for them.
  const int filter = size_of_any(pixels, {"resample"}, usual_filter, 1, 3);
  vision.filter = filter == 1   ? images::Filter::kLanczos
                  : filter == 2 ? images::Filter::kBilinear
                                : images::Filter::kBicubic;
  const double scale =
      pixels.flag("do_rescale", true) ? pixels.number("rescale_factor").value_or(1.0 / 255) : 1;
  for (size_t channel = 0; channel < images::kChannels; ++channel) {
    const auto value_of = [&](std::string_view key, double usual) {
      if (!pixels.is_set(key)) return usual;
      const std::span<const Json> values = pixels.at(key).as_one_or_list();
      return values[std::min(channel, values.size() - 1)].as_number();
    };
    const bool normalizes = pixels.flag("do_normalize", true);
    const double spread = normalizes ? value_of("image_std", usual_mean_and_spread[1]) : 1;
    vision.factors[channel] = static_cast<float>(scale / spread);
    vision.offsets[channel] =
        normalizes ? static_cast<float>(-value_of("image_mean", usual_mean_and_spread[0]) / spread) : 0;
  }
}

constexpr std::array kHalves = {0.5, 0.5};

void set_square(const Json& config, int side, VisionSpec& vision) {
  vision.side = side;
  vision.table_side = required_size(config, "image_size", 224, images::kMaxSide) / vision.patch;
  if (side / vision.patch != vision.table_side || vision.table_side == 0 || vision.merge == 0 ||
      vision.table_side % vision.merge != 0)
    throw InputError(
        fmt::format("views of {} pixels do not fit the tower's image_size and patch_size", side));
}

VisionSpec read_idefics3(const Json& whole, const Json& pixels) {
  constexpr int kTile = 364;
  const Json& config = whole.at("vision_config");
  VisionSpec vision = read_tower(config, {.patch = 32});
  vision.framing = Framing::kTiles;
  vision.merge = required_size(whole, "scale_factor", 2, kMaxMerge);
  set_square(config, size_under(pixels, "max_image_size", "longest_edge", kTile, images::kMaxSide), vision);
  if (pixels.flag("do_resize", true))
    vision.longest_edge = size_under(pixels, "size", "longest_edge", 4 * kTile, images::kMaxSide);
  vision.splits = pixels.flag("do_image_splitting", true);
  vision.image_token = token_in(whole, {"image_token_id"}, 128257);
  read_pixels(pixels, 1, kHalves, vision);
  return vision;
}

VisionSpec read_gemma3_vision(const Json& whole, const Json& pixels) {
  const Json& config = whole.at("vision_config");
  VisionSpec vision = read_tower(config, {.hidden = 768, .heads = 12});
  if (pixels.flag("do_pan_and_scan")) throw InputError("do_pan_and_scan is not supported");
  const int side = size_under(pixels, "size", "height", 224, images::kMaxSide);
  const int tokens = required_size(whole, "mm_tokens_per_image", 256, kMaxPositions);
  vision.merge = side / vision.patch / static_cast<int>(std::sqrt(tokens));
  set_square(config, side, vision);
  vision.averages = vision.two_way = true;
  vision.image_token = token_in(whole, {"image_token_index", "image_token_id"}, 262144);
  vision.opening_token = token_in(whole, {"boi_token_index", "boi_token_id"}, 255999);
  vision.closing_token = token_in(whole, {"eoi_token_index", "eoi_token_id"}, 256000);
  read_pixels(pixels, 2, kHalves, vision);
  return vision;
}

// Half of a head's frequencies turn by a patch's row, and half by its column.
Rope rope_of_patches(int head_dim) {
  if (head_dim % 4 != 0) throw InputError("the tower's heads must have a multiple of 4 elements");
  Rope rope{.rotary_dim = head_dim};
  for (uint8_t axis = 1; axis <= 2; ++axis) {
    for (int index = 0; index < head_dim / 4; ++index) {
      rope.frequencies.push_back(
          1 / std::pow(10000.0F, static_cast<float>(4 * index) / static_cast<float>(head_dim)));
      rope.axes.push_back(axis);
    }
  }
  return rope;
}

// The decoder's frequencies take turns between time, row and column, until those two have had their shares.
std::vector<uint8_t> axes_of_tokens(const Json& text, int pairs, std::array<int64_t, 3> shares) {
  for (const char* key : {"rope_parameters", "rope_scaling"}) {
    const Json* stated = text.is_set(key) ? text.at(key).get("mrope_section") : nullptr;
    if (stated != nullptr && stated->as_list().size() != shares.size()) stated->refuse("three numbers");
    for (size_t axis = 0; stated != nullptr && axis < shares.size(); ++axis)
      shares[axis] = stated->as_list()[axis].as_integer(0, kMaxHeadSize);
  }
  std::vector<uint8_t> axes(pairs);
  for (int pair = 0; pair < pairs; ++pair) axes[pair] = pair < 3 * shares[pair % 3] ? pair % 3 : 0;
  return axes;
}

VisionSpec read_qwen_vision(const Json& whole, const Json& text, const Json& pixels, ModelSpec& spec) {
  const Json& config = whole.at("vision_config");
  const bool has_taps = !spec.family.starts_with("qwen3_5");
  VisionSpec vision = read_tower(config, {.layers = 27, .intermediate = 4304});
  vision.framing = Framing::kWhole;
  vision.frames = required_size(config, "temporal_patch_size", 2, kMaxMerge);
  vision.merge = required_size(config, "spatial_merge_size", 2, kMaxMerge);
  vision.table_side =
      static_cast<int>(std::sqrt(required_size(config, "num_position_embeddings", 2304, kMaxPositions)));
  vision.tower.rope = rope_of_patches(vision.tower.head_dim);
  vision.tower.ends.has_inner = true;
  if (has_taps) {
    for (const Json& tap : config.at("deepstack_visual_indexes").as_list())
      vision.taps.push_back(static_cast<int>(tap.as_integer(0, vision.depth - 1)));
  }
  if (std::ssize(vision.taps) > spec.layer_count() ||
      std::ranges::adjacent_find(vision.taps, std::greater_equal()) != vision.taps.end())
    throw InputError("deepstack_visual_indexes must ascend, and be no more than the decoder's layers");
  const auto pixels_by = [&](std::string_view key, std::string_view edge, int usual) {
    return size_of_any(pixels, {key}, size_under(pixels, "size", edge, usual, images::kMaxPixels), 1,
                       images::kMaxPixels);
  };
  vision.least_pixels = pixels_by("min_pixels", "shortest_edge", 56 * 56);
  vision.most_pixels = pixels_by("max_pixels", "longest_edge", 28 * 28 * 1280);
  vision.image_token = token_in(whole, {"image_token_id"}, has_taps ? 151655 : 248056);
  if (!pixels.is_set("image_mean") || !pixels.is_set("image_std"))
    throw InputError("the processor's image_mean or image_std is missing");
  read_pixels(pixels, 3, {}, vision);
  spec.rope.axes =
      axes_of_tokens(text, spec.rope.rotary_dim / 2,
                     has_taps ? std::array<int64_t, 3>{24, 20, 20} : std::array<int64_t, 3>{11, 11, 10});
  return vision;
}

// transformers 5 saves the settings for images within the processor's.
Json pixel_settings(const std::filesystem::path& folder) {
  std::error_code ignored;
  if (exists(folder / kProcessorFile, ignored)) {
    const Json processor = Json::parse(MappedFile(folder / kProcessorFile).bytes());
    if (const Json* own = processor.get("image_processor")) return *own;
  }
  if (!exists(folder / kPreprocessorFile, ignored))
    throw InputError(fmt::format("it has no {}", kPreprocessorFile));
  return Json::parse(MappedFile(folder / kPreprocessorFile).bytes());
}

VisionSpec vision_of(const std::filesystem::path& folder, const Json& whole, const Json& text,
                     ModelSpec& spec) {
  const std::string type = whole.at("model_type").as_text();
  if (type == "idefics3") return read_idefics3(whole, pixel_settings(folder));
  if (type == "gemma3") return read_gemma3_vision(whole, pixel_settings(folder));
  if (type.starts_with("qwen3_")) return read_qwen_vision(whole, text, pixel_settings(folder), spec);
  throw InputError(fmt::format("the tower of {} is not supported", type));
}

}  // namespace

void read_vision(const std::filesystem::path& folder, const Json& whole, const Json& text, ModelSpec& spec) {
  try {
    VisionSpec vision = vision_of(folder, whole, text, spec);
    TowerEnds& ends = vision.tower.ends;
    ends.patch = (images::kChannels * vision.frames * vision.patch * vision.patch + 7) / 8 * 8;
    ends.merged = vision.tower.hidden * (vision.averages ? 1 : vision.patches_per_token());
    ends.features = spec.hidden;
    spec.vision = std::make_shared<const VisionSpec>(std::move(vision));
  } catch (const InputError& error) {
    spec.why_no_images = error.what();  // Text is served all the same.
  }
}

}  // namespace lorafleet::model
