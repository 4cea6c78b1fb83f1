// OpenSSL reads and writes the socket itself.
#include "http/tls.h"

#include <fmt/format.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

#include <system_error>
#include <utility>

#include "base/error.h"

namespace lorafleet::http {
namespace {

std::string openssl_reason() {
  const unsigned long error = ERR_peek_error();
  ERR_clear_error();
  if (ERR_SYSTEM_ERROR(error)) return std::generic_category().message(ERR_GET_REASON(error));
  const char* reason = ERR_reason_error_string(error);
  return reason != nullptr ? reason : "OpenSSL gives no reason";
}

}  // namespace

TlsIdentity::TlsIdentity(const std::filesystem::path& certificates, const std::filesystem::path& key)
    : context_(SSL_CTX_new(TLS_server_method()), SSL_CTX_free) {
  SSL_CTX* context = context_.get();
  if (context == nullptr) throw InputError("cannot set up TLS: " + openssl_reason());
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION);
  SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_RELEASE_BUFFERS);
  // OpenSSL would otherwise ask for a passphrase at the terminal.
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return -1; });
  if (SSL_CTX_use_certificate_chain_file(context, certificates.c_str()) != 1)
    throw InputError(
        fmt::format("cannot read a PEM certificate from {}: {}", certificates.string(), openssl_reason()));
  if (SSL_CTX_use_PrivateKey_file(context, key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context) != 1) {
    throw InputError(fmt::format(
        "cannot read the certificate's private key from {}: {}; it must be PEM, with no passphrase",
        key.string(), openssl_reason()));
  }
}

TlsSession::TlsSession(const TlsIdentity& identity, int socket)
    : session_(SSL_new(identity.context_.get()), SSL_free) {
  if (!session_ || SSL_set_fd(session_.get(), socket) != 1) throw std::bad_alloc();
  SSL_set_accept_state(session_.get());
}

TlsSession::Transfer TlsSession::read(std::span<char> buffer) {
  size_t bytes = 0;
  ERR_clear_error();
  const int result = SSL_read_ex(session_.get(), buffer.data(), buffer.size(), &bytes);
  return transfer_of(result, bytes);
}

TlsSession::Transfer TlsSession::write(std::string_view bytes) {
  size_t written = 0;
  ERR_clear_error();
  const int result = SSL_write_ex(session_.get(), bytes.data(), bytes.size(), &written);
  return transfer_of(result, written);
}

void TlsSession::end() {
  if (!std::exchange(ended_, true)) SSL_shutdown(session_.get());
}

TlsSession::Transfer TlsSession::transfer_of(int result, size_t bytes) {
  const int error = SSL_get_error(session_.get(), result);
  if (error == SSL_ERROR_NONE) return {Outcome::kDone, bytes};
  if (error == SSL_ERROR_WANT_READ) return {Outcome::kAwaitInput};
  if (error == SSL_ERROR_WANT_WRITE) return {Outcome::kAwaitRoom};
  ended_ = true;
  return {ERR_GET_REASON(ERR_peek_error()) == SSL_R_HTTP_REQUEST ? Outcome::kPlainHttp : Outcome::kClosed};
}

}  // namespace lorafleet::http
