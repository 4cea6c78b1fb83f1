// The server's side of TLS, on sockets that do not block. The process must ignore SIGPIPE.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

struct ssl_ctx_st;
struct ssl_st;

namespace lorafleet::http {

class TlsIdentity {
 public:
  // Both files are PEM, and may be one. Throws InputError.
  TlsIdentity(const std::filesystem::path& certificates, const std::filesystem::path& key);

 private:
  friend class TlsSession;
  std::unique_ptr<ssl_ctx_st, void (*)(ssl_ctx_st*)> context_;
};

// The handshake happens within the first reads.
class TlsSession {
 public:
  enum class Outcome : uint8_t { kDone, kAwaitInput, kAwaitRoom, kClosed, kPlainHttp };
  struct Transfer {
    Outcome outcome = Outcome::kDone;
    size_t bytes = 0;
  };

  TlsSession(const TlsIdentity& identity, int socket);

  Transfer read(std::span<char> buffer);
  Transfer write(std::string_view bytes);  // After a wait, call it again with the same bytes.
  void end();                              // Tells the client that nothing more comes, if there is room.

 private:
  Transfer transfer_of(int result, size_t bytes);

  std::unique_ptr<ssl_st, void (*)(ssl_st*)> session_;
  bool ended_ = false;
};

}  // namespace lorafleet::http
