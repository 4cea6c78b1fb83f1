// Cap'n Proto bytes to calls about jobs.
#include "messages/wire.h"

#include <capnp/message.h>
#include <capnp/serialize.h>

#include <cstring>

#include "config/error.h"
#include "messages/jobs.capnp.h"
#include "messages/jobs.h"

namespace lorafleet::messages::jobs {
namespace {

namespace schema = wire::jobs;

constexpr const char* kUnreadable = "a message about jobs is damaged, or comes from a later lorafleet";

// A class, so that the overloads see each other in any order.
struct Reader {
  static std::string get(capnp::Text::Reader from) { return {from.begin(), from.size()}; }
  static std::string get(capnp::Data::Reader from) { return {from.asChars().begin(), from.size()}; }

  template <class List>
  static auto get_list(List from) {
    std::vector<decltype(get(from[0]))> items;
    items.reserve(from.size());
    for (const auto item : from) items.push_back(get(item));
    return items;
  }

  template <class Enum>
  static Enum get_enum(uint8_t number, Enum last) {
    if (number > static_cast<uint8_t>(last)) throw InputError(kUnreadable);
    return Enum{number};
  }

  static AdapterVersion get(schema::AloneAdapter::Reader from) {
    return {.digest = get(from.getDigest()),
            .summary = {.vocab = from.getVocab(),
                        .text_files = get_list(from.getTextFiles()),
                        .text_digest = get(from.getTextDigest()),
                        .own_tokens = from.getOwnTokens()}};
  }

  static File get(schema::File::Reader from) {
    return {.id = get(from.getId()),
            .name = get(from.getName()),
            .purpose = get(from.getPurpose()),
            .bytes = from.getBytes(),
            .created_s = from.getCreatedS(),
            .expires_s = from.getExpiresS()};
  }

  static TokenCounts get(schema::TokenCounts::Reader from) {
    return {.prompt = from.getPrompt(), .cached = from.getCached(), .completion = from.getCompletion()};
  }

  static Fault get(schema::Fault::Reader from) {
    return {.line = from.getLine(), .code = get(from.getCode()), .message = get(from.getMessage())};
  }

  static Terms get(schema::Terms::Reader from) {
    return {.input_file = get(from.getInputFile()),
            .endpoint = get(from.getEndpoint()),
            .window_s = from.getWindowS(),
            .window = get(from.getWindow()),
            .metadata = get(from.getMetadata()),
            .output_lifetime_s = from.getOutputLifetimeS()};
  }

  static Job get(schema::Job::Reader from) {
    return {.id = get(from.getId()),
            .terms = get(from.getTerms()),
            .status = get_enum(from.getStatus(), Status::kFailed),
            .created_s = from.getCreatedS(),
            .stopped_s = from.getStoppedS(),
            .ended_s = from.getEndedS(),
            .total = from.getTotal(),
            .completed = from.getCompleted(),
            .failed = from.getFailed(),
            .tokens = get(from.getTokens()),
            .output_file = get(from.getOutputFile()),
            .error_file = get(from.getErrorFile()),
            .faults = get_list(from.getFaults())};
  }

  static Choice get(schema::Choice::Reader from) { return {.id = from.getId(), .text = get(from.getText())}; }

  static AdapterChoice get(schema::PinnedAdapter::Reader from) {
    return {.digest = get(from.getDigest()), .strength = from.getStrength()};
  }

  static Pin get(schema::Pin::Reader from) {
    return {.choice = from.getChoice(),
            .adapters = get_list(from.getAdapters()),
            .versions = get_list(from.getVersions()),
            .alone = from.hasAlone() ? std::optional(get(from.getAlone())) : std::nullopt,
            .error_status = from.getErrorStatus(),
            .error = get(from.getError())};
  }

  static IndexedLine get(schema::IndexedLine::Reader from) {
    return {.number = from.getNumber(),
            .offset = from.getOffset(),
            .length = from.getLength(),
            .custom_id = get(from.getCustomId()),
            .choice = get(from.getChoice())};
  }

  static Upload get(schema::Upload::Reader from) {
    return {.file = get(from.getFile()),
            .bytes = get(from.getBytes()),
            .lines = get_list(from.getLines()),
            .last = from.getLast(),
            .name = get(from.getName()),
            .lifetime_s = from.getLifetimeS()};
  }

  static Page get(schema::Page::Reader from) {
    return {.after = get(from.getAfter()), .limit = from.getLimit(), .oldest_first = from.getOldestFirst()};
  }

  static ListFiles get(schema::ListFiles::Reader from) {
    return {.page = get(from.getPage()), .purpose = get(from.getPurpose())};
  }

  static ListJobs get(schema::ListJobs::Reader from) { return {.page = get(from.getPage())}; }

  static ReadContent get(schema::ReadContent::Reader from) {
    return {.file = get(from.getFile()), .position = from.getPosition()};
  }

  static Command get(schema::Command::Reader from) {
    return {.verb = get_enum(from.getVerb(), Command::Verb::kAbandon), .id = get(from.getId())};
  }

  static BeginJob get(schema::BeginJob::Reader from) { return {.terms = get(from.getTerms())}; }

  static PinChoices get(schema::PinChoices::Reader from) {
    return {.job = get(from.getJob()), .pins = get_list(from.getPins())};
  }

  static Lease get(schema::Lease::Reader from) {
    return {.capacity = from.getCapacity(), .max_line_bytes = from.getMaxLineBytes()};
  }

  static LeasedLine get(schema::LeasedLine::Reader from) {
    return {.job = get(from.getJob()),
            .tenant = get(from.getTenant()),
            .endpoint = get(from.getEndpoint()),
            .number = from.getNumber(),
            .length = from.getLength(),
            .custom_id = get(from.getCustomId()),
            .pin = get(from.getPin()),
            .text = get(from.getText()),
            .more = from.getMore()};
  }

  static Result get(schema::Result::Reader from) {
    return {.job = get(from.getJob()),
            .number = from.getNumber(),
            .kind = get_enum(from.getKind(), Result::Kind::kRetry),
            .offset = from.getOffset(),
            .text = get(from.getText()),
            .tokens = get(from.getTokens())};
  }

  static Commit get(schema::Commit::Reader from) { return {.results = get_list(from.getResults())}; }

  static Answer get(schema::Answer::Reader from) {
    return {.id = get(from.getId()),
            .files = get_list(from.getFiles()),
            .jobs = get_list(from.getJobs()),
            .more = from.getMore(),
            .choices = get_list(from.getChoices()),
            .bytes = get(from.getBytes()),
            .position = from.getPosition(),
            .lines = get_list(from.getLines()),
            .dropped_jobs = get_list(from.getDroppedJobs())};
  }

  static Call get(schema::Call::Reader from) {
    const std::string tenant = get(from.getTenant());
    switch (from.which()) {
      case schema::Call::UPLOAD:
        return {tenant, get(from.getUpload())};
      case schema::Call::LIST_FILES:
        return {tenant, get(from.getListFiles())};
      case schema::Call::LIST_JOBS:
        return {tenant, get(from.getListJobs())};
      case schema::Call::READ_CONTENT:
        return {tenant, get(from.getReadContent())};
      case schema::Call::COMMAND:
        return {tenant, get(from.getCommand())};
      case schema::Call::BEGIN_JOB:
        return {tenant, get(from.getBeginJob())};
      case schema::Call::PIN_CHOICES:
        return {tenant, get(from.getPinChoices())};
      case schema::Call::LEASE:
        return {tenant, get(from.getLease())};
      case schema::Call::COMMIT:
        return {tenant, get(from.getCommit())};
    }
    throw InputError(kUnreadable);
  }
};

template <class Root>
auto decoded(std::string_view bytes) {
  if (bytes.empty() || bytes.size() % sizeof(capnp::word) != 0) throw InputError(kUnreadable);
  auto aligned = kj::heapArray<capnp::word>(bytes.size() / sizeof(capnp::word));
  std::memcpy(aligned.asBytes().begin(), bytes.data(), bytes.size());
  try {
    capnp::FlatArrayMessageReader reader(aligned, {.traversalLimitInWords = 4 * aligned.size()});
    return Reader::get(reader.getRoot<Root>());
  } catch (const kj::Exception&) {
    throw InputError(kUnreadable);
  }
}

}  // namespace

Call decode_call(std::string_view bytes) { return decoded<schema::Call>(bytes); }
Answer decode_answer(std::string_view bytes) { return decoded<schema::Answer>(bytes); }
Pin decode_pin(std::string_view bytes) { return decoded<schema::Pin>(bytes); }

}  // namespace lorafleet::messages::jobs
