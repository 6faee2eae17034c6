#pragma once

#include <string>
#include <string_view>

namespace baton::detail::mlflow {

/// Where the server is, and how to be let in.
struct Endpoint {
  /// Holds no credentials, so it may be shown. No slash at its end.
  std::string url;
  std::string username;
  std::string password;
  std::string token;  ///< Empty if there is a username.
  std::string workspace;
  bool verify_tls = true;
  std::string server_certificate;
  std::string client_certificate;
  long patience_seconds = 120;  ///< How long the server may be silent.

  /// `text` with the password and the token blotted out.
  [[nodiscard]] std::string redact(std::string text) const;
};

/// From `uri`, or if that is empty MLFLOW_TRACKING_URI, and MLflow's other variables. Uses no
/// network. Throws a Refusal that quotes neither the URI nor a secret.
Endpoint read_endpoint(std::string_view uri);

/// Empty if `uri` is malformed, since any part of it may then be a secret.
std::string without_credentials(const std::string& uri);

}  // namespace baton::detail::mlflow
