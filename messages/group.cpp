// To and from group.capnp.
#include "messages/wire.h"

#include <capnp/message.h>
#include <capnp/serialize.h>

#include <cstring>

#include "messages/group.capnp.h"
#include "messages/group.h"

namespace lorafleet::messages {
namespace {

void write(const MeetingPlace& from, wire::MeetingPlace::Builder to) {
  to.setHost(from.host);
  to.setPort(from.port);
  to.setSecret(from.secret);
}

MeetingPlace place_of(wire::MeetingPlace::Reader from) {
  return {.host = from.getHost(), .port = from.getPort(), .secret = from.getSecret()};
}

GroupMessage message_of(capnp::MessageBuilder& builder) {
  const kj::Array<capnp::word> words = capnp::messageToFlatArray(builder);
  return {{words.asChars().begin(), words.asChars().end()}};
}

template <class Root, class Read>
auto read_body(const std::string& body, const Read& read)
    -> std::optional<decltype(read(typename Root::Reader()))> {
  if (body.empty() || body.size() % sizeof(capnp::word) != 0) return std::nullopt;
  auto words = kj::heapArray<capnp::word>(body.size() / sizeof(capnp::word));
  std::memcpy(words.asBytes().begin(), body.data(), body.size());
  try {
    capnp::FlatArrayMessageReader reader(words, {.traversalLimitInWords = 4 * words.size()});
    return read(reader.getRoot<Root>());
  } catch (const kj::Exception&) {
    return std::nullopt;
  }
}

}  // namespace

GroupMessage wrap(const GroupJoin& join) {
  capnp::MallocMessageBuilder builder;
  auto root = builder.initRoot<wire::GroupJoin>();
  root.setGroup(join.group);
  root.setNodes(join.nodes);
  root.setNodeRank(join.node_rank);
  auto terms = root.initTerms(join.terms.size());
  unsigned index = 0;
  for (const auto& [name, value] : join.terms) {
    terms[index].setName(name);
    terms[index++].setValue(value);
  }
  write(join.place, root.initPlace());
  return message_of(builder);
}

GroupMessage wrap(const GroupAnswer& answer) {
  capnp::MallocMessageBuilder builder;
  auto root = builder.initRoot<wire::GroupAnswer>();
  root.setRefusal(answer.refusal);
  write(answer.place, root.initPlace());
  return message_of(builder);
}

std::optional<GroupJoin> read_join(const GroupMessage& message) {
  return read_body<wire::GroupJoin>(message.body, [](wire::GroupJoin::Reader from) {
    GroupJoin join{.group = from.getGroup(),
                   .nodes = from.getNodes(),
                   .node_rank = from.getNodeRank(),
                   .place = place_of(from.getPlace())};
    for (const auto term : from.getTerms()) join.terms[term.getName()] = term.getValue();
    return join;
  });
}

std::optional<GroupAnswer> read_answer(const GroupMessage& message) {
  return read_body<wire::GroupAnswer>(message.body, [](wire::GroupAnswer::Reader from) {
    return GroupAnswer{.refusal = from.getRefusal(), .place = place_of(from.getPlace())};
  });
}

}  // namespace lorafleet::messages
