// A slip adds, drops or changes a letter, or swaps two neighbours.
#include "base/strings/suggest.h"

#include <algorithm>
#include <cctype>
#include <numeric>
#include <vector>

namespace lorafleet {
namespace {

constexpr size_t kMaxComparedBytes = 96;
constexpr size_t kLettersForTwoSlips = 9;

std::string letters_of(std::string_view name) {
  std::string letters;
  for (const unsigned char letter : name) {
    if (letter != '-' && letter != '_') letters += static_cast<char>(std::tolower(letter));
  }
  return letters;
}

}  // namespace

std::optional<int> slips_between(std::string_view typed, std::string_view name) {
  if (std::max(typed.size(), name.size()) > kMaxComparedBytes) return std::nullopt;
  const std::string a = letters_of(typed);
  const std::string b = letters_of(name);
  const int most = b.size() < 3 ? 0 : b.size() < kLettersForTwoSlips ? 1 : 2;
  if (std::abs(std::ssize(a) - std::ssize(b)) > most) return std::nullopt;
  // row[j] is the distance between the first i letters of `a` and the first j of `b`.
  std::vector<int> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<int> above = row;
  std::vector<int> two_above = row;
  for (size_t i = 1; i <= a.size(); ++i) {
    two_above.swap(above);
    above.swap(row);
    row[0] = static_cast<int>(i);
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({above[j] + 1, row[j - 1] + 1, above[j - 1] + int{a[i - 1] != b[j - 1]}});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        row[j] = std::min(row[j], two_above[j - 2] + 1);
    }
    if (std::ranges::min(row) > most) return std::nullopt;
  }
  return row.back() <= most ? std::optional(row.back()) : std::nullopt;
}

}  // namespace lorafleet
