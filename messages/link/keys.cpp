// Writes and reads the four key files.
#include "messages/link/keys.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>
#include <zmq.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>

#include "base/error.h"
#include "base/strings/utf8.h"
#include "config/values.h"

namespace lorafleet::messages {
namespace {

namespace fs = std::filesystem;

constexpr size_t kKeyLetters = 40;
constexpr std::array<const char*, 2> kEnds = {"scheduler", "peer"};
using KeyText = std::array<char, kKeyLetters + 1>;

fs::path secret_file(const fs::path& folder, const char* end) {
  return folder / fmt::format("{}.secret", end);
}
fs::path public_file(const fs::path& folder, const char* end) {
  return folder / fmt::format("{}.public", end);
}

void write_key(const fs::path& file, const KeyText& key, mode_t mode) {
  const std::string line = fmt::format("{}\n", key.data());
  const int fd = open(file.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  const bool written = fd >= 0 && write(fd, line.data(), line.size()) == std::ssize(line) && fsync(fd) == 0;
  const int error = errno;
  if (fd >= 0) close(fd);
  if (!written) throw InputError(fmt::format("cannot write {}: {}", file.string(), std::strerror(error)));
}

std::string read_key(const fs::path& file) {
  std::ifstream stream(file);
  if (!stream) {
    throw InputError(fmt::format("--link-keys: cannot read {}: {}; `lorafleet keys DIR` makes the keys",
                                 file.string(), std::strerror(errno)));
  }
  std::array<char, 256> bytes{};
  stream.read(bytes.data(), bytes.size());
  std::string key(config::trim(without_byte_order_mark(std::string_view(bytes.data(), stream.gcount()))));
  std::array<uint8_t, 32> decoded{};
  if (key.size() != kKeyLetters || key.find('\0') != std::string::npos ||
      zmq_z85_decode(decoded.data(), key.c_str()) == nullptr) {
    throw InputError(
        fmt::format("--link-keys: {} is not one line of {} Z85 characters", file.string(), kKeyLetters));
  }
  return key;
}

LinkKeys read_keys(const fs::path& folder, const char* own, const char* other) {
  std::string secret = read_key(secret_file(folder, own));
  KeyText derived{};
  if (zmq_curve_public(derived.data(), secret.c_str()) != 0)
    throw InputError("--link-keys: this build of ZeroMQ has no CURVE");
  return {std::move(secret), derived.data(), read_key(public_file(folder, other))};
}

}  // namespace

void write_link_keys(const fs::path& folder) {
  for (const char* end : kEnds) {
    for (const fs::path& file : {secret_file(folder, end), public_file(folder, end)}) {
      if (std::error_code unreadable; fs::exists(file, unreadable))
        throw InputError(
            fmt::format("{} exists; keys are never overwritten, so name a new folder", file.string()));
    }
  }
  if (std::error_code error; !fs::create_directories(folder, error) && error)
    throw InputError(fmt::format("cannot make {}: {}", folder.string(), error.message()));
  for (const char* end : kEnds) {
    KeyText known{};
    KeyText secret{};
    if (zmq_curve_keypair(known.data(), secret.data()) != 0)
      throw InputError("this build of ZeroMQ has no CURVE");
    write_key(secret_file(folder, end), secret, 0600);
    write_key(public_file(folder, end), known, 0644);
  }
}

LinkKeys read_scheduler_keys(const fs::path& folder) { return read_keys(folder, kEnds[0], kEnds[1]); }

LinkKeys read_peer_keys(const fs::path& folder) { return read_keys(folder, kEnds[1], kEnds[0]); }

LinkKeys read_group_keys(const fs::path& folder) {
  LinkKeys keys = read_peer_keys(folder);
  keys.other_public = keys.own_public;
  return keys;
}

}  // namespace lorafleet::messages
