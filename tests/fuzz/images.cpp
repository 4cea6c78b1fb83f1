// Fuzzes the decoding and resizing of images. An input is one file.
#include "images/decode.h"
#include "tests/fuzz/input.h"

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace lorafleet;
  constexpr int64_t kMostPixels = 1 << 18;  // Larger ones only take longer.
  const std::string_view file(reinterpret_cast<const char*>(data), size);
  fuzz::refusing([&] {
    const images::Size stated = images::size_of(file);
    if (int64_t{stated.width} * stated.height > kMostPixels) return;
    images::Picture picture = images::decode(file);
    invariant(picture.size == stated, "an image has the size that its header states");
    resized(std::move(picture), {24, 40}, images::Filter::kLanczos);
  });
  return 0;
}
