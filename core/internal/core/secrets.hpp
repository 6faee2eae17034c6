#pragma once

#include <baton/metrics.hpp>

#include <string>
#include <string_view>
#include <vector>

// Keeps passwords and tokens out of all that Baton writes. Any thread may call these.
namespace baton::detail {

inline constexpr std::string_view kRedacted = "***";

/// Whether a param, flag or variable of this name and value is a credential.
bool is_secret(std::string_view name, std::string_view value);

/// Hides what is a secret by its form: an address's password, `token=...`, or a well-known prefix.
std::string redact(std::string_view text);
Metrics redact(const Metrics& params);

/// From now on `redact_known` also hides the secrets in these params and in the environment.
void remember_secrets(const Metrics& params);
/// For messages, which may quote a secret with nothing to mark it.
std::string redact_known(std::string_view text);
/// For a command line, in which a secret may be the word after its flag.
std::vector<std::string> redact_words(const std::vector<std::string>& words);

}  // namespace baton::detail
