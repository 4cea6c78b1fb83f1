// SHA-256, and the SHA-1 by which git names a file's content.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace lorafleet {

class Sha {
 public:
  enum class Kind : uint8_t { kSha1, kSha256 };

  explicit Sha(Kind kind);

  Sha& add(std::span<const std::byte> bytes);
  Sha& add(std::string_view text) { return add(std::as_bytes(std::span(text))); }
  std::string finish();  // In lower-case hex.

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

// Whether the text is a SHA-256 as `finish` writes it.
bool is_digest(std::string_view text);

}  // namespace lorafleet
