// Makes tokenizer.json and its companions. A file has its tokens and merges, but only a name for the way in
// which text is split, so each such name stands here for the stages of the tokenizer that it came from.
#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <unordered_map>

#include "base/json.h"
#include "model/gguf/hub_files.h"

namespace lorafleet::model {
namespace {

using Tree = nlohmann::json;

constexpr std::string_view kSpaceMark = "\u2581";

enum class TokenKind : uint8_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused };

struct TextSplit {
  std::vector<std::string> patterns;  // Without any, it is GPT-2's.
  bool splits_digits = false;
  bool composes = false;  // NFC
  bool ignores_merges = false;
  bool adds_bos = false;
};

TextSplit split_named(const std::string& name) {
  const auto is = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, name) > 0;
  };
  const std::string endings = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
  const std::string spaces = R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";
  const auto by_words = [&](std::string_view letters, std::string_view digits) {
    return fmt::format(R"({0}|[^\r\n\p{{L}}\p{{N}}]?[{1}]+|{2}| ?[^\s{1}\p{{N}}]+[\r\n]*{3})", endings,
                       letters, digits, spaces);
  };
  const auto by_case = [&](const std::string& ending, std::string_view digits) {
    return fmt::format(R"({0}{1}*{2}+{3}|{0}{1}+{2}*{3}|{4}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*{5})",
                       R"([^\r\n\p{L}\p{N}]?)", R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])",
                       R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])", ending, digits, spaces);
  };
  const std::string three_digits = R"(\p{N}{1,3})";
  if (is({"gpt-2", "granite-docling"})) return {};
  if (is({"smollm", "starcoder", "refact"})) return {.splits_digits = true};
  if (is({"llama-bpe", "llama3", "llama-v3", "falcon3"}))
    return {.patterns = {by_words(R"(\p{L})", three_digits)}, .ignores_merges = true, .adds_bos = true};
  if (is({"glm4", "glm5"})) return {.patterns = {by_words(R"(\p{L})", three_digits)}, .ignores_merges = true};
  if (is({"dbrx", "smaug-bpe"})) return {.patterns = {by_words(R"(\p{L})", three_digits)}};
  if (is({"qwen2", "deepseek-r1-qwen"}))
    return {.patterns = {by_words(R"(\p{L})", R"(\p{N})")}, .composes = true};
  if (is({"qwen35"})) return {.patterns = {by_words(R"(\p{L}\p{M})", R"(\p{N})")}, .composes = true};
  if (is({"tekken", "pixtral"}))
    return {.patterns = {by_case("", R"(\p{N})")}, .ignores_merges = true, .adds_bos = true};
  if (is({"gpt-4o"})) return {.patterns = {by_case(endings + "?", three_digits)}, .ignores_merges = true};
  if (is({"deepseek-v3"})) {
    return {
        .patterns = {
            three_digits, "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
            R"([!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*)" +
                spaces}};
  }
  throw InputError(fmt::format("its tokenizer splits text as {} (tokenizer.ggml.pre), which is not supported",
                               in_quotes(name)));
}

Tree replacing(std::string_view text, std::string_view by) {
  return {{"type", "Replace"}, {"pattern", {{"String", text}}}, {"content", by}};
}

std::string text_of(const Tree& tree) { return tree.dump(-1, ' ', false, Tree::error_handler_t::replace); }

class TokenizerWriter {
 public:
  explicit TokenizerWriter(const Gguf& gguf)
      : gguf_(gguf),
        tokens_(gguf.texts("tokenizer.ggml.tokens")),
        kinds_(gguf.numbers("tokenizer.ggml.token_type")) {
    kinds_.resize(tokens_.size(), 1);
    for (size_t id = 0; id < tokens_.size(); ++id) {
      if (!is(id, TokenKind::kUnused)) ids_.emplace(tokens_[id], id);
    }
  }

  std::map<std::string, std::string> write() {
    std::map<std::string, std::string> files = {{"generation_config.json", text_of(generation_config())}};
    const std::string model = gguf_.text("tokenizer.ggml.model").value_or("none");
    if (model == "none" || model == "no_vocab") return files;
    if (model != "gpt2" && model != "llama" && model != "gemma4")
      throw InputError(fmt::format("its tokenizer is of the kind {}; gpt2, llama and gemma4 are supported",
                                   in_quotes(model)));
    write_tokens();
    tokenizer_["model"]["merges"] = model == "llama" ? merges_by_score() : stored_merges();
    write_frame(model == "gpt2" ? write_byte_stages() : write_piece_stages(model == "llama"));
    files["tokenizer.json"] = text_of(tokenizer_);
    files["tokenizer_config.json"] = text_of(tokenizer_config());
    return files;
  }

 private:
  bool is(size_t id, TokenKind kind) const { return kinds_[id] == static_cast<int>(kind); }
  bool flag(const char* name, bool if_absent) const {
    return gguf_.number(fmt::format("tokenizer.ggml.{}", name)).value_or(if_absent ? 1 : 0) != 0;
  }
  std::optional<size_t> id_of(const char* role) const {
    const double id = gguf_.number(fmt::format("tokenizer.ggml.{}_token_id", role)).value_or(-1);
    return id >= 0 && id < static_cast<double>(tokens_.size()) ? std::optional(static_cast<size_t>(id))
                                                               : std::nullopt;
  }

  void write_tokens() {
    // Phi-3's marks swallow the spaces after them, which the file does not say.
    const bool strips =
        gguf_.text("general.architecture") == "phi3" && gguf_.text("tokenizer.ggml.model") == "llama";
    tokenizer_ = {{"added_tokens", Tree::array()}, {"model", {{"type", "BPE"}, {"vocab", Tree::object()}}}};
    Tree& vocabulary = tokenizer_["model"]["vocab"];
    for (size_t id = 0; id < tokens_.size(); ++id) {
      const std::string_view token = tokens_[id];
      if (is(id, TokenKind::kUnused) || ids_.at(token) != id) continue;
      vocabulary[std::string(token)] = id;
      const bool is_special = is(id, TokenKind::kControl) || is(id, TokenKind::kUnknown);
      if (token.empty() || (!is_special && !is(id, TokenKind::kUserDefined))) continue;
      tokenizer_["added_tokens"].push_back(
          {{"id", id},
           {"content", token},
           {"special", is_special},
           {"normalized", false},
           {"single_word", false},
           {"lstrip", false},
           {"rstrip", strips && token != "<s>" && token != "<unk>" && token != "<|endoftext|>"}});
    }
  }

  Tree stored_merges() const {
    Tree merges = Tree::array();
    for (const std::string_view merge : gguf_.texts("tokenizer.ggml.merges")) {
      const size_t space = std::min(merge.find(' ', 1), merge.size());
      merges.push_back(
          Tree::array({merge.substr(0, space), merge.substr(std::min(space + 1, merge.size()))}));
    }
    return merges;
  }

  // SentencePiece joins the two pieces that make the best token. Of equal ones, longer halves go first.
  Tree merges_by_score() const {
    constexpr size_t kLongestPiece = 256;
    std::vector<double> scores = gguf_.numbers("tokenizer.ggml.scores");
    scores.resize(tokens_.size());
    std::vector<std::tuple<double, size_t, size_t, size_t>> found;
    for (size_t id = 0; id < tokens_.size(); ++id) {
      const std::string_view token = tokens_[id];
      for (size_t left = 1;
           left < token.size() && token.size() <= kLongestPiece && is(id, TokenKind::kNormal); ++left) {
        if (ids_.contains(token.substr(0, left)) && ids_.contains(token.substr(left)))
          found.emplace_back(scores[id], left, token.size() - left, id);
      }
    }
    std::ranges::sort(found, std::greater());
    Tree merges = Tree::array();
    for (const auto& [score, left, right, id] : found)
      merges.push_back(Tree::array({tokens_[id].substr(0, left), tokens_[id].substr(left)}));
    return merges;
  }

  // These two return whether a text starts with BOS, unless the file says.
  bool write_byte_stages() {
    const TextSplit split = split_named(gguf_.text("tokenizer.ggml.pre").value_or(""));
    const Tree bytes = {{"type", "ByteLevel"},
                        {"add_prefix_space", false},
                        {"trim_offsets", false},
                        {"use_regex", split.patterns.empty()}};
    Tree stages = Tree::array();
    if (split.splits_digits) stages.push_back({{"type", "Digits"}, {"individual_digits", true}});
    for (const std::string& pattern : split.patterns)
      stages.push_back({{"type", "Split"},
                        {"pattern", {{"Regex", pattern}}},
                        {"behavior", "Isolated"},
                        {"invert", false}});
    stages.push_back(bytes);
    tokenizer_.update(
        {{"pre_tokenizer", {{"type", "Sequence"}, {"pretokenizers", stages}}}, {"decoder", bytes}});
    if (split.composes) tokenizer_["normalizer"] = {{"type", "NFC"}};
    tokenizer_["model"]["ignore_merges"] = split.ignores_merges;
    return split.adds_bos;
  }

  bool write_piece_stages(bool usually_adds_space) {
    Tree before = Tree::array({replacing(" ", kSpaceMark)});
    Tree after = Tree::array({replacing(kSpaceMark, " "), {{"type", "ByteFallback"}}, {{"type", "Fuse"}}});
    if (flag("add_space_prefix", usually_adds_space)) {
      before.push_back({{"type", "Prepend"}, {"prepend", kSpaceMark}});
      after.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}});
    }
    tokenizer_.update({{"normalizer", {{"type", "Sequence"}, {"normalizers", before}}},
                       {"decoder", {{"type", "Sequence"}, {"decoders", after}}}});
    tokenizer_["model"].update({{"byte_fallback", true}, {"fuse_unk", true}});
    if (const auto unknown = id_of("unknown")) tokenizer_["model"]["unk_token"] = tokens_[*unknown];
    return true;
  }

  void write_frame(bool usually_adds_bos) {
    Tree single = Tree::array();
    Tree specials = Tree::object();
    const auto add = [&](const char* role, bool is_added) {
      const std::optional<size_t> id = id_of(role);
      if (!id || !is_added) return;
      single.push_back({{"SpecialToken", {{"id", role}, {"type_id", 0}}}});
      specials[role] = {{"id", role}, {"ids", Tree::array({*id})}, {"tokens", Tree::array({tokens_[*id]})}};
    };
    add("bos", flag("add_bos_token", usually_adds_bos));
    single.push_back({{"Sequence", {{"id", "A"}, {"type_id", 0}}}});
    add("eos", flag("add_eos_token", false));
    Tree pair = single;
    for (Tree piece : single) {
      if (piece.contains("Sequence")) piece["Sequence"]["id"] = "B";
      pair.push_back(std::move(piece));
    }
    tokenizer_["post_processor"] = {
        {"type", "TemplateProcessing"}, {"single", single}, {"pair", pair}, {"special_tokens", specials}};
  }

  Tree tokenizer_config() const {
    Tree config = Tree::object();
    for (const auto& [role, key] : {std::pair("bos", "bos_token"),
                                    {"eos", "eos_token"},
                                    {"unknown", "unk_token"},
                                    {"padding", "pad_token"}}) {
      if (const auto id = id_of(role); id && !is(*id, TokenKind::kUnused)) config[key] = tokens_[*id];
    }
    for (const auto& [key, name] : {std::pair("tokenizer.chat_template", "default"),
                                    {"tokenizer.chat_template.tool_use", "tool_use"}}) {
      if (const auto source = gguf_.text(key))
        config["chat_template"].push_back({{"name", name}, {"template", *source}});
    }
    return config;
  }

  // A file often names only one of the tokens that end a reply.
  Tree generation_config() const {
    Tree ends = Tree::array();
    for (const char* role : {"eos", "eot", "eom"}) {
      if (const auto id = id_of(role)) ends.push_back(*id);
    }
    // Where <|return|> ends a reply, <|end|> only ends one of its parts.
    const char* end = ids_.contains("<|return|>") ? "<|return|>" : "<|end|>";
    for (const char* token : {end, "<|call|>", "<|endoftext|>", "<|end_of_text|>", "<|eom_id|>", "<|eot_id|>",
                              "<|im_end|>", "<end_of_turn>", "<turn|>"}) {
      if (ids_.contains(token)) ends.push_back(ids_.at(token));
    }
    Tree config = {{"eos_token_id", ends}};
    for (const auto& [own, theirs] : {std::pair("temp", "temperature"),
                                      {"top_k", "top_k"},
                                      {"top_p", "top_p"},
                                      {"min_p", "min_p"},
                                      {"penalty_repeat", "repetition_penalty"}}) {
      if (const auto value = gguf_.number(fmt::format("general.sampling.{}", own))) config[theirs] = *value;
    }
    return config;
  }

  const Gguf& gguf_;
  std::vector<std::string_view> tokens_;
  std::vector<double> kinds_;
  std::unordered_map<std::string_view, size_t> ids_;
  Tree tokenizer_;
};

}  // namespace

std::map<std::string, std::string> text_files_of_gguf(const Gguf& gguf) {
  return TokenizerWriter(gguf).write();
}

}  // namespace lorafleet::model
