// The sockets are Unix ones in the abstract namespace. Each message starts with its call and size.
#include "tests/emulator/nccl/communicator.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <thread>

#include "base/error.h"
#include "tests/emulator/settings.h"

namespace lorafleet::emulator {
namespace {

using Header = std::array<uint64_t, 2>;

int make_socket() { return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0); }

bool send_all(int socket, const void* data, size_t bytes) {
  return bytes == 0 || ::send(socket, data, bytes, MSG_NOSIGNAL) == static_cast<ssize_t>(bytes);
}

bool receive_all(int socket, void* data, size_t bytes) {
  return bytes == 0 || recv(socket, data, bytes, MSG_WAITALL) == static_cast<ssize_t>(bytes);
}

}  // namespace

Communicator::Communicator(const std::string& group, int rank, int ranks, int gpu)
    : rank_(rank), ranks_(ranks), gpu_(gpu), sockets_(ranks, -1) {
  sockaddr_un name = {.sun_family = AF_UNIX};
  group.copy(name.sun_path + 1, sizeof(name.sun_path) - 1);
  const auto* address = reinterpret_cast<const sockaddr*>(&name);
  if (rank == 0) {
    const int listener = make_socket();
    invariant(bind(listener, address, sizeof(name)) == 0 && listen(listener, ranks) == 0,
              "a group has one rank 0");
    for (int joined = 1; joined < ranks; ++joined) {
      const int peer_socket = accept4(listener, nullptr, nullptr, SOCK_CLOEXEC);
      int peer = 0;
      invariant(receive_all(peer_socket, &peer, sizeof(peer)), "a rank that joins says which it is");
      sockets_.at(peer) = peer_socket;
    }
    close(listener);
  } else {
    sockets_[0] = make_socket();
    while (connect(sockets_[0], address, sizeof(name)) != 0)
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    send_all(sockets_[0], &rank, sizeof(rank));
  }
  broadcast(nullptr, 0, false);
}

Communicator::~Communicator() {
  for (const int peer_socket : sockets_) {
    if (peer_socket >= 0) close(peer_socket);
  }
}

void Communicator::all_reduce(void* values, size_t count, DType dtype, bool computes) {
  const size_t bytes = count * size_of(dtype);
  if (fails("network", gpu_)) return wait_for_abort();
  if (rank_ != 0) {
    send(0, Call::kAllReduce, values, bytes, computes);
    return receive(0, Call::kAllReduce, values, bytes, computes);
  }
  std::vector<float> sums(computes ? count : 0);
  std::vector<float> terms(sums.size());
  for (int peer = 0; peer < ranks_; ++peer) {
    if (peer > 0) receive(peer, Call::kAllReduce, values, bytes, computes);
    convert(values, dtype, terms.data(), DType::kFloat32, terms.size());
    std::ranges::transform(sums, terms, sums.begin(), std::plus());
  }
  convert(sums.data(), DType::kFloat32, values, dtype, sums.size());
  for (int peer = 1; peer < ranks_; ++peer) send(peer, Call::kAllReduce, values, bytes, computes);
}

void Communicator::broadcast(void* values, size_t bytes, bool computes) {
  if (rank_ != 0) return receive(0, Call::kBroadcast, values, bytes, computes);
  for (int peer = 1; peer < ranks_; ++peer) send(peer, Call::kBroadcast, values, bytes, computes);
}

void Communicator::gather(const void* own, std::span<void* const> places, size_t bytes, bool computes) {
  if (rank_ != 0) return send(0, Call::kGather, own, bytes, computes);
  if (computes) std::memmove(places[0], own, bytes);
  for (int peer = 1; peer < ranks_; ++peer) receive(peer, Call::kGather, places[peer], bytes, computes);
}

void Communicator::abort() {
  const std::scoped_lock lock(mutex_);
  aborted_ = true;
  for (const int peer_socket : sockets_) shutdown(peer_socket, SHUT_RDWR);
  aborting_.notify_all();
}

bool Communicator::lost_a_peer() {
  const std::scoped_lock lock(mutex_);
  return lost_a_peer_;
}

void Communicator::send(int peer, Call call, const void* data, size_t bytes, bool computes) {
  const Header header = {static_cast<uint64_t>(call), bytes};
  if (!send_all(sockets_[peer], &header, sizeof(header)) ||
      !send_all(sockets_[peer], data, computes ? bytes : 0))
    wait_for_abort();
}

void Communicator::receive(int peer, Call call, void* data, size_t bytes, bool computes) {
  Header header = {};
  if (!receive_all(sockets_[peer], &header, sizeof(header))) return wait_for_abort();
  invariant(header == Header{static_cast<uint64_t>(call), bytes}, "the ranks make the same calls");
  if (!receive_all(sockets_[peer], data, computes ? bytes : 0)) wait_for_abort();
}

void Communicator::wait_for_abort() {
  std::unique_lock lock(mutex_);
  lost_a_peer_ = true;
  aborting_.wait(lock, [&] { return aborted_; });
}

}  // namespace lorafleet::emulator
