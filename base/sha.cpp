// Hashes with OpenSSL.
#include "base/sha.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <array>

#include "base/error.h"

namespace lorafleet {

Sha::Sha(Kind kind) : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  const EVP_MD* method = kind == Kind::kSha1 ? EVP_sha1() : EVP_sha256();
  invariant(context_ && EVP_DigestInit_ex(context_.get(), method, nullptr) == 1, "OpenSSL starts a hash");
}

Sha& Sha::add(std::span<const std::byte> bytes) {
  invariant(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()) == 1, "OpenSSL hashes");
  return *this;
}

std::string Sha::finish() {
  std::array<unsigned char, EVP_MAX_MD_SIZE> hash{};
  unsigned size = 0;
  invariant(EVP_DigestFinal_ex(context_.get(), hash.data(), &size) == 1, "OpenSSL ends a hash");
  return fmt::format("{:02x}", fmt::join(hash.begin(), hash.begin() + size, ""));
}

bool is_digest(std::string_view text) {
  return text.size() == 64 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace lorafleet
