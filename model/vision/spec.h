// How a multimodal model sees: the sizes that it gives an image, and the tower that turns patches into the
// features of tokens.
#pragma once

#include <array>
#include <filesystem>

#include "base/json.h"
#include "images/picture.h"
#include "model/family.h"

namespace lorafleet::model {

inline constexpr const char* kPreprocessorFile = "preprocessor_config.json";
inline constexpr const char* kProcessorFile = "processor_config.json";

enum class Framing : uint8_t {
  kTiles,   // Square tiles, and then a square of the whole.
  kWhole,   // One view, near the image's own shape.
  kSquare,  // One square view.
};

// A view is a part of an image whose patches see each other. A token stands for merge × merge of them.
struct VisionSpec {
  // Its layers share one layer's pages. There is one more than `depth`, which names the last connector.
  ModelSpec tower;
  int depth = 0;
  int patch = 0;   // Pixels a side.
  int frames = 1;  // A patch is repeated so often, as if it came from a video.
  int merge = 1;
  bool averages = false;  // A token is its patches' normed mean. Otherwise they lie side by side.
  int table_side = 0;     // Of the square table of positions, which is stretched over a view.
  // The layers after which a connector of their own reads the tower. Result i is added after decoder layer i.
  std::vector<int> taps;
  bool two_way = false;  // In the decoder, a view's tokens all see each other.

  Framing framing = Framing::kSquare;
  images::Filter filter = images::Filter::kBilinear;
  int side = 0;              // Of a square view.
  int longest_edge = 0;      // With tiles: the image is first scaled to this; 0 to leave it.
  bool splits = true;        // If not, kTiles has only the square of the whole.
  int64_t least_pixels = 0;  // These two are for kWhole.
  int64_t most_pixels = 0;
  std::array<float, images::kChannels> factors = {};  // A byte b becomes b × factor + offset.
  std::array<float, images::kChannels> offsets = {};

  int image_token = 0;    // It holds the place of one token's features.
  int opening_token = 0;  // These two are for kSquare.
  int closing_token = 0;

  int levels() const { return 1 + static_cast<int>(taps.size()); }
  int patches_per_token() const { return merge * merge; }
};

// Sets `vision` or `why_no_images`. `whole` is config.json, and `text` its part for the decoder.
void read_vision(const std::filesystem::path& folder, const Json& whole, const Json& text, ModelSpec& spec);

struct ImagePlan {
  std::vector<images::Size> sizes;  // The image is resized to each in turn.
  int tile_rows = 0;                // It is then cut into tiles, unless these are 0.
  int tile_cols = 0;
  images::Size view;  // Of each tile, and of the whole, which comes last.

  int views() const { return tile_rows * tile_cols + 1; }
};

// Throws InputError for a shape that the model does not take.
ImagePlan plan_image(const VisionSpec& vision, images::Size size);
// At position 0.
ImageSpan span_of(const VisionSpec& vision, images::Size view);

// The paths of the tower's tensors, as tower_path gives them.
struct TowerNames {
  std::string positions;
  std::string layers;
  std::string attention_norm;  // These two lie within a layer.
  std::string mlp_norm;
  std::string final_norm;
  std::string mean_norm;  // With VisionSpec::averages, as is the next.
  std::string mean_projection;
  std::string taps;
};

TowerNames tower_names(const VisionSpec& vision);
std::string tower_path(std::string_view stored);
// Those that PEFT can adapt. The patches' `in` is without padding.
std::vector<StoredLinear> tower_linears(const VisionSpec& vision);

}  // namespace lorafleet::model
