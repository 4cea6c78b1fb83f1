// `lorafleet api-key new`: makes a key, and adds its hash to a keys file.
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/random.h>

#include <array>
#include <system_error>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/sha.h"
#include "cli/client/actions.h"
#include "cli/client/json.h"
#include "cli/client/terminal.h"
#include "config/api_keys.h"
#include "config/values.h"

namespace lorafleet::cli::client {
namespace {

std::string random_key() {
  std::array<uint8_t, 24> bytes = {};
  if (getentropy(bytes.data(), bytes.size()) != 0)
    throw std::system_error(errno, std::generic_category(), "no random bytes");
  return fmt::format("sk-{:02x}", fmt::join(bytes, ""));
}

std::string key_entry(const Options& options, const std::string& role, const std::string& key) {
  std::string entry = fmt::format("\n[[keys]]\nsha256 = \"{}\"\nrole = \"{}\"\n",
                                  Sha(Sha::Kind::kSha256).add(key).finish(), role);
  if (!options.server.tenant.empty()) entry += fmt::format("tenant = \"{}\"\n", options.server.tenant);
  if (!options.holder.empty()) entry += fmt::format("name = {}\n", json_text(options.holder));
  return entry;
}

}  // namespace

Exit new_key(const Options& options) {
  const std::string role = config::lower_case(options.role);
  const std::string& tenant = options.server.tenant;
  options.require(options.operands.empty() && !options.keys_file.empty(),
                  "--api-keys FILE, and no other argument");
  options.require(std::ranges::count(config::kRoleNames, role) > 0, "a --role of user, admin or operator");
  options.require((role == "operator") == tenant.empty(), "either --tenant NAME or --role operator");
  options.require(tenant.empty() || config::is_tenant_name(tenant),
                  fmt::format("a --tenant of {}", config::kTenantNameRule));

  const std::string& path = options.keys_file;
  const auto cannot_write = [&] {
    return InputError(
        fmt::format("cannot write the keys file {}: {}", path, std::generic_category().message(errno)));
  };
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (file.number() < 0 || flock(file.number(), LOCK_EX) != 0) throw cannot_write();
  const std::string key = random_key();
  const std::string entry = key_entry(options, role, key);
  // A file that gateways would refuse must not be written.
  config::parse_api_keys(config::read_keys_file(path) + entry, path);
  const off_t length = lseek(file.number(), 0, SEEK_END);
  errno = ENOSPC;  // For a write that is cut short.
  if (write(file.number(), entry.data(), entry.size()) != std::ssize(entry) || fsync(file.number()) != 0) {
    const InputError error = cannot_write();
    std::ignore = ftruncate(file.number(), length);
    throw InputError(error);
  }
  print_output("{}\n", options.json ? fmt::format(R"({{"key":"{}"}})", key) : key);
  fmt::print(stderr, "{} has the key's hash. Keep the key: it is not shown again.\n", one_line(path));
  return Exit::kDone;
}

}  // namespace lorafleet::cli::client
