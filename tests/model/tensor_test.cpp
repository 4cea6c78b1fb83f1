// Conversions against the definition of each type, and views.
#include "base/tensor.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "tests/model/files.h"

namespace lorafleet::model {
namespace {

using testing::ElementsAre;

struct Format {
  DType dtype;
  int fraction_bits;

  int infinity() const { return 0x7fff >> fraction_bits << fraction_bits; }

  // Of a positive pattern. Infinity's is the next power of two, which is what rounding takes it for.
  double value_of(int bits) const {
    const int bias = (infinity() >> fraction_bits) / 2;
    const int exponent = bits >> fraction_bits;
    const int fraction = (bits & ((1 << fraction_bits) - 1)) + (exponent > 0 ? 1 << fraction_bits : 0);
    return std::ldexp(fraction, std::max(exponent, 1) - bias - fraction_bits);
  }

  std::vector<uint16_t> narrowed(const std::vector<float>& values) const {
    std::vector<uint16_t> bits(values.size());
    convert(values.data(), DType::kFloat32, bits.data(), dtype, values.size());
    return bits;
  }
};

class Conversion : public testing::TestWithParam<Format> {};

TEST_P(Conversion, WidensEveryPatternExactly) {
  const Format format = GetParam();
  std::vector<uint16_t> patterns(1 << 16);
  std::iota(patterns.begin(), patterns.end(), 0);
  std::vector<float> values(patterns.size());
  convert(patterns.data(), format.dtype, values.data(), DType::kFloat32, patterns.size());
  for (const int bits : patterns) {
    const int magnitude = bits & 0x7fff;
    ASSERT_EQ(std::signbit(values[bits]), bits > 0x7fff) << bits;
    ASSERT_EQ(std::isnan(values[bits]), magnitude > format.infinity()) << bits;
    ASSERT_EQ(std::isinf(values[bits]), magnitude == format.infinity()) << bits;
    if (magnitude >= format.infinity()) continue;
    ASSERT_EQ(std::abs(values[bits]), format.value_of(magnitude)) << bits;
  }
}

TEST_P(Conversion, RoundsToNearestEvenAroundEveryMidpoint) {
  const Format format = GetParam();
  for (int bits = 0; bits < format.infinity(); ++bits) {
    const auto exact = static_cast<float>(format.value_of(bits));
    const auto middle = static_cast<float>((format.value_of(bits) + format.value_of(bits + 1)) / 2);
    const int even = bits + (bits & 1);
    const std::vector<uint16_t> got = format.narrowed(
        {exact, std::nextafter(middle, 0.0F), middle, std::nextafter(middle, INFINITY), -middle});
    ASSERT_EQ(std::vector<int>(got.begin(), got.end()),
              (std::vector{bits, bits, even, bits + 1, even | 0x8000}));
  }
}

TEST_P(Conversion, KeepsInfinityAndNan) {
  const Format format = GetParam();
  const auto bits = format.narrowed(
      {INFINITY, 3.4028e38F, std::bit_cast<float>(0x7f800001), std::bit_cast<float>(0x7fffffff)});
  EXPECT_THAT(bits, ElementsAre(format.infinity(), format.infinity(), testing::Gt(format.infinity()),
                                testing::Gt(format.infinity())));
  EXPECT_LE(bits[3], 0x7fff);
}

INSTANTIATE_TEST_SUITE_P(Types, Conversion,
                         testing::Values(Format{DType::kFloat16, 10}, Format{DType::kBfloat16, 7}),
                         [](const auto& test) { return std::string(name_of(test.param.dtype)); });

TEST(TensorView, ReadsSlicesOfAnUnalignedTranspose) {
  constexpr int kRows = 700;  // More than one gathered chunk.
  std::vector<float> values(kRows * 2);
  std::iota(values.begin(), values.end(), 0.0F);
  std::vector<std::byte> storage(1 + values.size() * 2);
  convert(values.data(), DType::kFloat32, &storage[1], DType::kFloat16, values.size());
  const TensorView view{&storage[1], DType::kFloat16, kRows, 2, 2};

  const std::vector<float> column = row_of(view.transposed().slice({1, 1}, {5, kRows - 5}), 0);
  ASSERT_EQ(column.size(), kRows - 5);
  for (int i = 0; i < kRows - 5; ++i) ASSERT_EQ(column[i], 2 * (i + 5) + 1);
}

TEST(TensorView, SameValuesComparesAcrossTypes) {
  const std::vector<float> floats = {1, 2, 3, 4};
  std::vector<std::byte> halves(8);
  convert(floats.data(), DType::kFloat32, halves.data(), DType::kBfloat16, 4);
  const TensorView wide{std::as_bytes(std::span(floats)).data(), DType::kFloat32, 2, 2, 2};
  const TensorView narrow{halves.data(), DType::kBfloat16, 2, 2, 2};
  EXPECT_TRUE(same_values(wide, narrow));
  EXPECT_FALSE(same_values(wide, narrow.transposed()));
  EXPECT_FALSE(same_values(wide, narrow.slice({0, 1}, {0, 2})));
}

}  // namespace
}  // namespace lorafleet::model
