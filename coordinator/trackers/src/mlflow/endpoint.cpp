#include "mlflow/endpoint.hpp"

#include <baton/error.hpp>

#include <curl/curl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <memory>

#include "core/process.hpp"
#include "core/text.hpp"

namespace baton::detail::mlflow {
namespace {

/// Empty if the URL has no such part.
std::string url_part(CURLU* url, CURLUPart part, unsigned flags = 0) {
  char* text = nullptr;
  if (curl_url_get(url, part, &text, flags) != CURLUE_OK) return {};
  const std::unique_ptr<char, decltype(&curl_free)> owner{text, curl_free};
  return text;
}

Endpoint parse_uri(const std::string& uri) {
  const std::string lower = lower_case(uri);
  if (!lower.starts_with("http://") && !lower.starts_with("https://")) {
    throw Refusal(
        "MLflow's tracking URI must start with http:// or https://. Baton talks to a server, not "
        "to a folder or a database: start one with `mlflow server`, and give its address.");
  }
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> url{curl_url(), curl_url_cleanup};
  // A stray / ? or # in a password would make part of it pass for the host, which messages show.
  if (curl_url_set(url.get(), CURLUPART_URL, uri.c_str(), 0) != CURLUE_OK ||
      uri.find_first_of("?#") != std::string::npos ||
      url_part(url.get(), CURLUPART_PATH).find('@') != std::string::npos) {
    throw Refusal(
        "MLflow's tracking URI is not of the form http[s]://[USER:PASSWORD@]HOST[:PORT][/PATH]. "
        "Percent-encode any / ? # or @ in a password, or use MLFLOW_TRACKING_PASSWORD.");
  }
  Endpoint endpoint;
  endpoint.username = url_part(url.get(), CURLUPART_USER, CURLU_URLDECODE);
  endpoint.password = url_part(url.get(), CURLUPART_PASSWORD, CURLU_URLDECODE);
  curl_url_set(url.get(), CURLUPART_USER, nullptr, 0);
  curl_url_set(url.get(), CURLUPART_PASSWORD, nullptr, 0);
  endpoint.url = url_part(url.get(), CURLUPART_URL);
  while (endpoint.url.ends_with('/')) endpoint.url.pop_back();
  return endpoint;
}

std::string header_variable(const char* name) {
  std::string value = environment(name).value_or("");
  if (std::ranges::any_of(value, [](unsigned char c) { return c < ' '; })) {
    throw Refusal(fmt::format("{} holds a line break or another control character", name));
  }
  return value;
}

std::string file_variable(const char* name) {
  std::string path = environment(name).value_or("");
  if (!path.empty() && ::access(path.c_str(), R_OK) != 0) {
    throw Refusal(fmt::format("{} names {}, which cannot be read", name, quote(path)));
  }
  return path;
}

void read_credentials(Endpoint& endpoint) {
  if (!endpoint.username.empty() && !endpoint.password.empty()) return;
  if (endpoint.username.empty()) {
    endpoint.username = environment("MLFLOW_TRACKING_USERNAME").value_or("");
  }
  endpoint.password = environment("MLFLOW_TRACKING_PASSWORD").value_or("");
  if (!endpoint.username.empty() && !endpoint.password.empty()) return;
  endpoint.token = header_variable("MLFLOW_TRACKING_TOKEN");
  if (!endpoint.token.empty()) endpoint.username.clear();
}

void read_tls(Endpoint& endpoint) {
  const std::string insecure =
      lower_case(environment("MLFLOW_TRACKING_INSECURE_TLS").value_or("false"));
  endpoint.verify_tls = insecure == "false" || insecure == "0";
  if (!endpoint.verify_tls && insecure != "true" && insecure != "1") {
    throw Refusal(
        fmt::format("MLFLOW_TRACKING_INSECURE_TLS is {}, not true or false", quote(insecure)));
  }
  endpoint.server_certificate = file_variable("MLFLOW_TRACKING_SERVER_CERT_PATH");
  endpoint.client_certificate = file_variable("MLFLOW_TRACKING_CLIENT_CERT_PATH");
  if (!endpoint.verify_tls && !endpoint.server_certificate.empty()) {
    throw Refusal(
        "MLFLOW_TRACKING_INSECURE_TLS and MLFLOW_TRACKING_SERVER_CERT_PATH contradict each other. "
        "Unset one.");
  }
}

void read_patience(Endpoint& endpoint) {
  const auto text = environment("MLFLOW_HTTP_REQUEST_TIMEOUT");
  if (!text) return;
  const char* last = text->data() + text->size();
  const auto [end, error] = std::from_chars(text->data(), last, endpoint.patience_seconds);
  if (error != std::errc{} || end != last || endpoint.patience_seconds < 1) {
    throw Refusal(fmt::format("MLFLOW_HTTP_REQUEST_TIMEOUT is {}, not a whole number of seconds",
                              quote(*text)));
  }
}

}  // namespace

std::string Endpoint::redact(std::string text) const {
  for (const std::string* secret : {&password, &token}) {
    if (secret->empty()) continue;
    for (auto at = text.find(*secret); at != std::string::npos; at = text.find(*secret, at + 3)) {
      text.replace(at, secret->size(), "***");
    }
  }
  return text;
}

Endpoint read_endpoint(std::string_view uri) {
  const std::string chosen =
      uri.empty() ? environment("MLFLOW_TRACKING_URI").value_or("") : std::string{uri};
  if (chosen.empty()) {
    throw Refusal("no MLflow server is named. Set MLFLOW_TRACKING_URI to its http(s) address.");
  }
  Endpoint endpoint = parse_uri(chosen);
  endpoint.workspace = header_variable("MLFLOW_WORKSPACE");
  read_credentials(endpoint);
  read_tls(endpoint);
  read_patience(endpoint);
  return endpoint;
}

std::string without_credentials(const std::string& uri) {
  try {
    return parse_uri(uri).url;
  } catch (const Refusal&) {
    return {};
  }
}

}  // namespace baton::detail::mlflow
