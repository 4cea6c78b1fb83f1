// The CURVE keys of a cluster's links: one pair for the scheduler, and one that all its peers share.
#pragma once

#include <filesystem>
#include <string>

namespace lorafleet::messages {

// What one end needs, as Z85 text.
struct LinkKeys {
  std::string own_secret;
  std::string own_public;
  std::string other_public;
};

// Makes the folder if need be. Throws InputError if it holds keys already, or cannot be written.
void write_link_keys(const std::filesystem::path& folder);

// Each reads only its own secret and the other's public key. Throws InputError, which never quotes a key.
LinkKeys read_scheduler_keys(const std::filesystem::path& folder);
LinkKeys read_peer_keys(const std::filesystem::path& folder);
// Both ends of a link between the nodes of a group have the peers' key.
LinkKeys read_group_keys(const std::filesystem::path& folder);

}  // namespace lorafleet::messages
