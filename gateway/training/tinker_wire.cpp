// Each enum has one message's field numbers. Arrays travel as their little-endian bytes.
#include "gateway/training/tinker_wire.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "gateway/api/json_text.h"

namespace lorafleet::gateway {
namespace {

using protozero::pbf_reader;
using protozero::pbf_writer;
using Wire = protozero::pbf_wire_type;

enum RequestField : uint8_t {
  kModelId = 1,
  kSeqId,
  kDatums,
  kLossName,
  kLossNumbers,
  kForwardOnly,
  kLossSettings
};
enum DatumField : uint8_t { kChunks = 1, kLossInputs };
enum TensorField : uint8_t { kDense = 1, kSparse, kTensorType };
enum TensorType : uint8_t { kTensorFloat32 = 1, kTensorInt64 };
enum EntryField : uint8_t { kEntryKey = 1, kEntryValue };
enum OutputField : uint8_t { kOutputType = 1, kRecords, kOutputMetrics };
enum RecordField : uint8_t { kRecordTensors = 2, kRecordDatums };
enum BatchField : uint8_t { kBatchData = 1, kBatchOffsets, kBatchType };
enum SamplesField : uint8_t { kSequences = 1, kPromptLogprobs, kCachedTokens = 4 };
enum SequenceField : uint8_t { kStopReason = 1, kSequenceTokens, kSequenceLogprobs };
constexpr int kTextChunk = 1;  // And within it, its tokens.

// The payloads of a message's fields of that number. protozero does not check a field's wire type itself.
std::vector<std::string_view> payloads(std::string_view message, int field) {
  std::vector<std::string_view> found;
  for (pbf_reader reader(message.data(), message.size()); reader.next(field, Wire::length_delimited);) {
    const protozero::data_view view = reader.get_view();
    found.emplace_back(view.data(), view.size());
  }
  return found;
}

std::string_view payload(std::string_view message, int field) {
  const std::vector<std::string_view> found = payloads(message, field);
  return found.empty() ? "" : found.back();
}

int64_t integer_in(std::string_view message, int field) {
  pbf_reader reader(message.data(), message.size());
  return reader.next(field, Wire::varint) ? reader.get_int64() : 0;
}

template <class Number>
std::vector<Number> array_of(std::string_view bytes) {
  if (bytes.size() % sizeof(Number) != 0) throw InputError("an array ends within a number");
  std::vector<Number> numbers(bytes.size() / sizeof(Number));
  std::ranges::copy(bytes, reinterpret_cast<char*>(numbers.data()));
  return numbers;
}

template <class Number>
void add_array(pbf_writer& writer, int field, const std::vector<Number>& numbers) {
  if (!numbers.empty())
    writer.add_bytes(field, reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(Number));
}

class DatumReader {
 public:
  DatumReader(std::string_view datum, const ServedModel& model) : vocab_(model.vocab) {
    for (const std::string_view chunk : payloads(datum, kChunks)) {
      if (payloads(chunk, kTextChunk).empty()) throw InputError("only text can be trained on");
      for (const int32_t token : array_of<int32_t>(payload(payload(chunk, kTextChunk), kTextChunk)))
        tokens_.push_back(token_of(token));
    }
    if (tokens_.empty() || std::ssize(tokens_) > model.context_length)
      throw InputError(
          fmt::format("it has {} tokens, and the model takes 1 to {}", tokens_.size(), model.context_length));
    for (const std::string_view entry : payloads(datum, kLossInputs))
      tensors_[payload(entry, kEntryKey)] = payload(entry, kEntryValue);
  }

  messages::TrainingSequence sequence(model::LossKind loss, bool forward_only) const {
    messages::TrainingSequence sequence{.tokens = tokens_};
    for (const double target : values_of("target_tokens")) sequence.targets.push_back(token_of(target));
    const bool is_plain = loss == model::LossKind::kCrossEntropy;
    const std::vector<double> weights = !is_plain ? values_of("advantages")
                                        : forward_only && !tensors_.contains("weights")
                                            ? std::vector<double>(tokens_.size())
                                            : values_of("weights");
    sequence.weights.assign(weights.begin(), weights.end());
    const std::vector<double> sampled = is_plain ? std::vector<double>() : values_of("logprobs");
    sequence.sampled.assign(sampled.begin(), sampled.end());
    return sequence;
  }

 private:
  model::Token token_of(double id) const {
    if (id < 0 || id >= vocab_ || id != std::floor(id))
      throw InputError(fmt::format("{} is not a token id from 0 to {}", id, vocab_ - 1));
    return static_cast<model::Token>(id);
  }

  std::vector<double> values_of(std::string_view name) const {
    if (!tensors_.contains(name))
      throw InputError(fmt::format("its loss needs loss_fn_inputs[\"{}\"]", name));
    const std::string_view tensor = tensors_.at(name);
    std::vector<double> values;
    const auto take = [&](const auto& numbers) { values.assign(numbers.begin(), numbers.end()); };
    if (integer_in(tensor, kTensorType) == kTensorFloat32) take(array_of<float>(payload(tensor, kDense)));
    if (integer_in(tensor, kTensorType) == kTensorInt64) take(array_of<int64_t>(payload(tensor, kDense)));
    if (values.size() != tokens_.size())
      throw InputError(
          fmt::format("{} must be a dense list with one number for each of its {} tokens, and has {}", name,
                      tokens_.size(), values.size()));
    if (!std::ranges::all_of(values, [](double value) { return std::isfinite(value); }))
      throw InputError(fmt::format("{} has a number that is not finite", name));
    return values;
  }

  int vocab_;
  std::vector<model::Token> tokens_;
  std::map<std::string_view, std::string_view> tensors_;
};

model::Loss read_loss(std::string_view body) {
  using enum model::LossKind;
  const std::map<std::string_view, model::LossKind> kinds = {{"cross_entropy", kCrossEntropy},
                                                             {"importance_sampling", kImportanceSampling},
                                                             {"ppo", kPpo},
                                                             {"cispo", kCispo}};
  const std::string_view name = payload(body, kLossName);
  if (!kinds.contains(name))
    throw InputError(fmt::format("loss_fn must be cross_entropy, importance_sampling, ppo or cispo, not {}",
                                 json_string(clipped(name))));
  model::Loss loss = {kinds.at(name), 0.8F, 1.2F};
  if (payloads(body, kLossSettings).size() > payloads(body, kLossNumbers).size())
    throw InputError("loss_fn_config takes only numbers");
  for (const std::string_view entry : payloads(body, kLossNumbers)) {
    const std::string_view key = payload(entry, kEntryKey);
    const bool clips = (loss.kind == kPpo || loss.kind == kCispo) &&
                       (key == "clip_low_threshold" || key == "clip_high_threshold");
    if (!clips) throw InputError(fmt::format("{} has no setting {}", name, json_string(clipped(key))));
    pbf_reader reader(entry.data(), entry.size());
    (key == "clip_low_threshold" ? loss.low : loss.high) =
        reader.next(kEntryValue, Wire::fixed64) ? static_cast<float>(reader.get_double()) : 0;
  }
  if (!(loss.low <= loss.high)) throw InputError("clip_low_threshold must be at most clip_high_threshold");
  return loss;
}

messages::RunOperation read_operation(std::string_view body, const ServedModel& model) try {
  using Kind = messages::RunOperation::Kind;
  const bool forward_only = integer_in(body, kForwardOnly) != 0;
  messages::RunOperation operation{.kind = forward_only ? Kind::kScore : Kind::kLearn,
                                   .loss = read_loss(body)};
  for (const std::string_view datum : payloads(body, kDatums)) {
    try {
      operation.sequences.push_back(DatumReader(datum, model).sequence(operation.loss.kind, forward_only));
    } catch (const InputError& error) {
      throw InputError(fmt::format("datum {}: {}", operation.sequences.size(), error.what()));
    }
  }
  return operation;
} catch (const InputError& error) {
  return {.refusal = error.what()};
}

}  // namespace

messages::AddOperation read_forward_backward(std::string_view body, const ServedModel& model) try {
  return {clipped(payload(body, kModelId)), integer_in(body, kSeqId), read_operation(body, model)};
} catch (const protozero::exception&) {
  throw InputError("the body is not a protobuf message; use version 0.43 of Tinker's SDK");
}

std::string write_forward_backward(const messages::OperationResult& result) {
  std::string bytes;
  pbf_writer output(bytes);
  output.add_string(kOutputType, "ArrayRecord");
  std::vector<int64_t> offsets = {0};
  for (const int length : result.lengths) offsets.push_back(offsets.back() + length * int64_t{sizeof(float)});
  {
    pbf_writer record(output, kRecords);
    record.add_int64(kRecordDatums, std::ssize(result.lengths));
    pbf_writer entry(record, kRecordTensors);
    entry.add_string(kEntryKey, "logprobs");
    pbf_writer batch(entry, kEntryValue);
    add_array(batch, kBatchData, result.logprobs);
    add_array(batch, kBatchOffsets, offsets);
    batch.add_enum(kBatchType, kTensorFloat32);
  }
  {
    pbf_writer metric(output, kOutputMetrics);
    metric.add_string(kEntryKey, "loss:sum");
    metric.add_double(kEntryValue, result.loss);
  }
  return bytes;
}

std::string write_samples(const TinkerSamples& samples) {
  std::string bytes;
  pbf_writer output(bytes);
  for (const TinkerSamples::Sequence& own : samples.sequences) {
    pbf_writer sequence(output, kSequences);
    sequence.add_enum(kStopReason, own.hit_length ? 1 : 0);
    add_array(sequence, kSequenceTokens, own.tokens);
    add_array(sequence, kSequenceLogprobs, own.logprobs);
  }
  add_array(output, kPromptLogprobs, samples.prompt_logprobs);
  output.add_int32(kCachedTokens, samples.cached_tokens);
  return bytes;
}

}  // namespace lorafleet::gateway
