#include "core/secrets.hpp"

#include <algorithm>
#include <cctype>
#include <initializer_list>
#include <mutex>
#include <set>

#include "core/process.hpp"
#include "core/text.hpp"

namespace baton::detail {
namespace {

constexpr auto kEnd = std::string_view::npos;
constexpr std::string_view kValueEnds = " \t\r\n\"'&,;)}<>";

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

bool is_name_part(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '-';
}

bool has_token_prefix(std::string_view word) {
  const auto starts = [&](std::string_view prefix) { return word.starts_with(prefix); };
  const std::initializer_list<std::string_view> prefixes{"hf_",    "sk-",   "ghp_", "github_pat_",
                                                         "glpat-", "xoxb-", "AKIA", "wandb_v1_"};
  // A name such as hf_bert_base_uncased has no long run of letters and digits.
  std::size_t run = 0;
  const auto ends_long_run = [&](char c) {
    return (run = c == '_' || c == '-' ? 0 : run + 1) >= 20;
  };
  return std::ranges::any_of(prefixes, starts) && std::ranges::any_of(word, ends_long_run);
}

/// Hides the password in each `scheme://user:password@host`, or a long lone user, which is a token.
std::string redact_addresses(std::string text) {
  for (std::size_t at = text.find("://"); at != kEnd; at = text.find("://", at + 3)) {
    std::string_view rest = std::string_view{text}.substr(at + 3);
    rest = rest.substr(0, rest.find_first_of(" \t\r\n\"'"));
    // An AWS secret may have a slash, and a bucket's name has no colon.
    const bool is_aws = text.substr(0, at).ends_with("s3") && rest.find(':') < rest.find('/');
    if (!is_aws) rest = rest.substr(0, rest.find('/'));
    const std::size_t sign = rest.rfind('@');
    const std::size_t colon = rest.substr(0, sign).find(':');
    if (sign == kEnd || (colon == kEnd && sign < 32)) continue;
    const std::size_t begin = colon == kEnd ? 0 : colon + 1;
    text.replace(at + 3 + begin, sign - begin, kRedacted);
  }
  return text;
}

/// What joins a name to its value, and that value, as in `name=value`, `--name value` and
/// `"name": "value"`. Both are empty if `text`, which follows the name, has none.
std::pair<std::string_view, std::string_view> value_after(std::string_view name,
                                                          std::string_view text) {
  for (const std::string_view mark : {R"(": ")", R"(":")", "': '", "=", " "}) {
    if (!text.starts_with(mark) || (mark == " " && !name.starts_with("--"))) continue;
    text.remove_prefix(mark.size());
    return {mark,
            text.substr(0, text.find_first_of(mark.size() > 1 ? mark.substr(0, 1) : kValueEnds))};
  }
  return {};
}

struct KnownSecrets {
  std::mutex mutex;
  std::set<std::string, std::greater<>> values;  ///< Each before any that it starts with.
};

KnownSecrets& known_secrets() {
  static auto& known = *new KnownSecrets;  // Static destructors may still log.
  return known;
}

}  // namespace

bool is_secret(std::string_view name, std::string_view value) {
  std::vector<std::string> words = words_of(name);
  if (words.size() > 1 && words.back().find_first_not_of("0123456789") == kEnd) words.pop_back();
  if (words.empty() || value.empty()) return false;
  const std::string& last = words.back();
  const std::string before = words.size() > 1 ? words[words.size() - 2] : "";
  if (is_among(last, {"password", "passwd", "pgpassword", "passphrase", "secret", "apikey",
                      "credential", "credentials", "authorization"})) {
    return true;
  }
  if (last == "pwd" || (last == "auth" && value.size() >= 8)) return !value.starts_with('/');
  if (last == "pass") return is_among(before, {"", "db", "database", "user", "admin", "smtp"});
  if (last == "key" || last == "keys") {
    return is_among(before, {"api", "access", "secret", "private", "account", "auth", "license",
                             "wandb", "comet", "openai"});
  }
  if (last == "token" && is_among(before, {"hf", "hub", "api", "auth", "access", "bearer"}))
    return true;
  // A tokenizer's tokens are part of the experiment.
  return last == "token" && value.size() >= 8 && value.find_first_of("<[") == kEnd &&
         !is_among(before, {"pad",         "padding",     "bos", "eos",   "eot",   "eod",
                            "unk",         "sep",         "cls", "mask",  "start", "end",
                            "stop",        "special",     "oov", "blank", "image", "delimiter",
                            "placeholder", "initializer", "per", "class"});
}

std::string redact(std::string_view text) {
  const std::string rest = redact_addresses(std::string{text});
  std::string out;
  for (std::size_t at = 0; at < rest.size();) {
    std::size_t end = at;
    while (end < rest.size() && is_name_part(rest[end])) ++end;
    const auto word = std::string_view{rest}.substr(at, std::max(end, at + 1) - at);
    out += has_token_prefix(word) ? kRedacted : word;
    at += word.size();
    if (end != at) continue;
    const auto [mark, value] = value_after(word, std::string_view{rest}.substr(at, 4096));
    if (mark.empty()) continue;
    if (is_secret(word, value) ||
        is_among(lower_case(word), {"sig", "signature", "x-amz-signature"})) {
      out.append(mark).append(kRedacted);
      at += mark.size() + value.size();
    }
  }
  return out;
}

Metrics redact(const Metrics& params) {
  Metrics shown = params;
  for (const auto& [key, value] : params) {
    if (const auto* text = std::get_if<std::string>(&value)) {
      shown.set(key, is_secret(key, *text) ? std::string{kRedacted} : redact(*text));
    }
  }
  return shown;
}

void remember_secrets(const Metrics& params) {
  const std::scoped_lock lock{known_secrets().mutex};
  const auto note = [](const std::string& name, const std::string& value) {
    // A shorter one would also match ordinary words.
    if (value.size() >= 7 && is_secret(name, value)) known_secrets().values.insert(value);
  };
  for (const auto& [name, value] : all_environment()) note(name, value);
  for (const auto& [key, value] : params) {
    if (const auto* text = std::get_if<std::string>(&value)) note(key, *text);
  }
}

std::string redact_known(std::string_view text) {
  std::string shown{text};
  const std::scoped_lock lock{known_secrets().mutex};
  for (const std::string& secret : known_secrets().values) {
    for (auto at = shown.find(secret); at != kEnd; at = shown.find(secret, at + kRedacted.size())) {
      shown.replace(at, secret.size(), kRedacted);
    }
  }
  return redact(shown);
}

std::vector<std::string> redact_words(const std::vector<std::string>& words) {
  std::vector<std::string> shown;
  for (std::string_view last; const std::string& word : words) {
    const bool follows_flag = last.starts_with('-') && last.find('=') == kEnd;
    const bool is_hidden = follows_flag && !word.starts_with("--") && is_secret(last, word);
    // A word's value goes to its end, whatever signs it has.
    const auto name_end =
        std::ranges::find_if_not(word, [](char c) { return is_name_part(c) || c == '.'; });
    const std::string name{word.begin(), name_end};
    if (word[name.size()] == '=' && is_secret(name, word.substr(name.size() + 1))) {
      shown.push_back(name + "=" + std::string{kRedacted});
    } else {
      shown.push_back(is_hidden ? std::string{kRedacted} : redact_known(word));
    }
    last = word;
  }
  return shown;
}

}  // namespace baton::detail
