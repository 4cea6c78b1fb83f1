// Calls about jobs to Cap'n Proto bytes.
#include "messages/wire.h"

#include <capnp/message.h>
#include <capnp/serialize.h>

#include "messages/jobs.capnp.h"
#include "messages/jobs.h"

namespace lorafleet::messages::jobs {
namespace {

namespace schema = wire::jobs;

capnp::Text::Reader text(const std::string& from) { return {from.c_str(), from.size()}; }
capnp::Data::Reader data(const std::string& from) { return text(from).asBytes(); }

// A class, so that the overloads see each other in any order.
struct Writer {
  static void put_list(capnp::List<capnp::Text>::Builder to, const std::vector<std::string>& from) {
    for (unsigned i = 0; i < from.size(); ++i) to.set(i, text(from[i]));
  }

  template <class List, class T>
  static void put_list(List to, const std::vector<T>& from) {
    for (unsigned i = 0; i < from.size(); ++i) put(to[i], from[i]);
  }

  static void put(schema::AloneAdapter::Builder to, const AdapterVersion& from) {
    to.setDigest(text(from.digest));
    to.setVocab(from.summary.vocab);
    put_list(to.initTextFiles(from.summary.text_files.size()), from.summary.text_files);
    to.setTextDigest(text(from.summary.text_digest));
    to.setOwnTokens(from.summary.own_tokens);
  }

  static void put(schema::File::Builder to, const File& from) {
    to.setId(text(from.id));
    to.setName(text(from.name));
    to.setPurpose(text(from.purpose));
    to.setBytes(from.bytes);
    to.setCreatedS(from.created_s);
    to.setExpiresS(from.expires_s);
  }

  static void put(schema::TokenCounts::Builder to, const TokenCounts& from) {
    to.setPrompt(from.prompt);
    to.setCached(from.cached);
    to.setCompletion(from.completion);
  }

  static void put(schema::Fault::Builder to, const Fault& from) {
    to.setLine(from.line);
    to.setCode(text(from.code));
    to.setMessage(text(from.message));
  }

  static void put(schema::Terms::Builder to, const Terms& from) {
    to.setInputFile(text(from.input_file));
    to.setEndpoint(text(from.endpoint));
    to.setWindowS(from.window_s);
    to.setWindow(text(from.window));
    to.setMetadata(text(from.metadata));
    to.setOutputLifetimeS(from.output_lifetime_s);
  }

  static void put(schema::Job::Builder to, const Job& from) {
    to.setId(text(from.id));
    put(to.initTerms(), from.terms);
    to.setStatus(static_cast<uint8_t>(from.status));
    to.setCreatedS(from.created_s);
    to.setStoppedS(from.stopped_s);
    to.setEndedS(from.ended_s);
    to.setTotal(from.total);
    to.setCompleted(from.completed);
    to.setFailed(from.failed);
    put(to.initTokens(), from.tokens);
    to.setOutputFile(text(from.output_file));
    to.setErrorFile(text(from.error_file));
    put_list(to.initFaults(from.faults.size()), from.faults);
  }

  static void put(schema::Choice::Builder to, const Choice& from) {
    to.setId(from.id);
    to.setText(text(from.text));
  }

  static void put(schema::PinnedAdapter::Builder to, const AdapterChoice& from) {
    to.setDigest(text(from.digest));
    to.setStrength(from.strength);
  }

  static void put(schema::Pin::Builder to, const Pin& from) {
    to.setChoice(from.choice);
    put_list(to.initAdapters(from.adapters.size()), from.adapters);
    put_list(to.initVersions(from.versions.size()), from.versions);
    if (from.alone) put(to.initAlone(), *from.alone);
    to.setErrorStatus(from.error_status);
    to.setError(text(from.error));
  }

  static void put(schema::IndexedLine::Builder to, const IndexedLine& from) {
    to.setNumber(from.number);
    to.setOffset(from.offset);
    to.setLength(from.length);
    to.setCustomId(text(from.custom_id));
    to.setChoice(text(from.choice));
  }

  static void put(schema::Upload::Builder to, const Upload& from) {
    to.setFile(text(from.file));
    to.setBytes(data(from.bytes));
    put_list(to.initLines(from.lines.size()), from.lines);
    to.setLast(from.last);
    to.setName(text(from.name));
    to.setLifetimeS(from.lifetime_s);
  }

  static void put(schema::Page::Builder to, const Page& from) {
    to.setAfter(text(from.after));
    to.setLimit(from.limit);
    to.setOldestFirst(from.oldest_first);
  }

  static void put(schema::ListFiles::Builder to, const ListFiles& from) {
    put(to.initPage(), from.page);
    to.setPurpose(text(from.purpose));
  }

  static void put(schema::ListJobs::Builder to, const ListJobs& from) { put(to.initPage(), from.page); }

  static void put(schema::ReadContent::Builder to, const ReadContent& from) {
    to.setFile(text(from.file));
    to.setPosition(from.position);
  }

  static void put(schema::Command::Builder to, const Command& from) {
    to.setVerb(static_cast<uint8_t>(from.verb));
    to.setId(text(from.id));
  }

  static void put(schema::BeginJob::Builder to, const BeginJob& from) { put(to.initTerms(), from.terms); }

  static void put(schema::PinChoices::Builder to, const PinChoices& from) {
    to.setJob(text(from.job));
    put_list(to.initPins(from.pins.size()), from.pins);
  }

  static void put(schema::Lease::Builder to, const Lease& from) {
    to.setCapacity(from.capacity);
    to.setMaxLineBytes(from.max_line_bytes);
  }

  static void put(schema::LeasedLine::Builder to, const LeasedLine& from) {
    to.setJob(text(from.job));
    to.setTenant(text(from.tenant));
    to.setEndpoint(text(from.endpoint));
    to.setNumber(from.number);
    to.setLength(from.length);
    to.setCustomId(text(from.custom_id));
    put(to.initPin(), from.pin);
    to.setText(data(from.text));
    to.setMore(from.more);
  }

  static void put(schema::Result::Builder to, const Result& from) {
    to.setJob(text(from.job));
    to.setNumber(from.number);
    to.setKind(static_cast<uint8_t>(from.kind));
    to.setOffset(from.offset);
    to.setText(data(from.text));
    put(to.initTokens(), from.tokens);
  }

  static void put(schema::Commit::Builder to, const Commit& from) {
    put_list(to.initResults(from.results.size()), from.results);
  }

  static void put(schema::Answer::Builder to, const Answer& from) {
    to.setId(text(from.id));
    put_list(to.initFiles(from.files.size()), from.files);
    put_list(to.initJobs(from.jobs.size()), from.jobs);
    to.setMore(from.more);
    put_list(to.initChoices(from.choices.size()), from.choices);
    to.setBytes(data(from.bytes));
    to.setPosition(from.position);
    put_list(to.initLines(from.lines.size()), from.lines);
    put_list(to.initDroppedJobs(from.dropped_jobs.size()), from.dropped_jobs);
  }

  static void put(schema::Call::Builder to, const Upload& from) { put(to.initUpload(), from); }
  static void put(schema::Call::Builder to, const ListFiles& from) { put(to.initListFiles(), from); }
  static void put(schema::Call::Builder to, const ListJobs& from) { put(to.initListJobs(), from); }
  static void put(schema::Call::Builder to, const ReadContent& from) { put(to.initReadContent(), from); }
  static void put(schema::Call::Builder to, const Command& from) { put(to.initCommand(), from); }
  static void put(schema::Call::Builder to, const BeginJob& from) { put(to.initBeginJob(), from); }
  static void put(schema::Call::Builder to, const PinChoices& from) { put(to.initPinChoices(), from); }
  static void put(schema::Call::Builder to, const Lease& from) { put(to.initLease(), from); }
  static void put(schema::Call::Builder to, const Commit& from) { put(to.initCommit(), from); }

  static void put(schema::Call::Builder to, const Call& from) {
    to.setTenant(text(from.tenant));
    std::visit([&](const auto& body) { put(to, body); }, from.body);
  }
};

template <class Root, class T>
std::string encoded(const T& value) {
  capnp::MallocMessageBuilder builder;
  Writer::put(builder.initRoot<Root>(), value);
  const auto words = capnp::messageToFlatArray(builder);
  return {words.asChars().begin(), words.asChars().size()};
}

}  // namespace

std::string encode(const Call& call) { return encoded<schema::Call>(call); }
std::string encode(const Answer& answer) { return encoded<schema::Answer>(answer); }
std::string encode(const Pin& pin) { return encoded<schema::Pin>(pin); }

}  // namespace lorafleet::messages::jobs
