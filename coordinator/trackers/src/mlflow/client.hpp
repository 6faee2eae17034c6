#pragma once

#include <baton/error.hpp>

#include <atomic>
#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "core/file_system.hpp"
#include "core/json.hpp"
#include "mlflow/endpoint.hpp"

namespace baton::detail::mlflow {

/// A request that failed. The server may have carried it out all the same.
class Failure : public Error {
 public:
  Failure(const std::string& message, long status) : Error(message), status_(status) {}

  /// The HTTP status, or 0 if no answer came.
  [[nodiscard]] long status() const { return status_; }
  [[nodiscard]] bool may_pass() const {
    return status_ == 0 || status_ == 408 || status_ == 429 || status_ >= 500;
  }
  /// Whether something in the request is at fault, so that the rest of it might be taken.
  [[nodiscard]] bool blames_contents() const {
    const bool is_invalid =
        std::string_view{what()}.find("INVALID_PARAMETER_VALUE") != std::string_view::npos;
    return status_ == 413 || (status_ == 400 && is_invalid);
  }

 private:
  long status_;
};

/// Percent-encodes all but letters, digits, `-._~` and the characters of `keep`.
std::string url_encode(std::string_view text, std::string_view keep = {});

/// Requests to one server, over a connection that is kept. Each is sent once, follows no redirect,
/// and throws Failure, or Refusal if the settings are at fault. For one thread at a time.
class Client {
 public:
  /// While `cancelled` is set, every call throws within a moment.
  Client(Endpoint endpoint, const std::atomic<bool>& cancelled);
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  ~Client();

  [[nodiscard]] const std::string& url() const { return endpoint_.url; }

  /// `method` is what follows /api/2.0/mlflow/.
  Json get(std::string_view method, const std::map<std::string, std::string>& query);
  Json post(std::string_view method, const Json& body);
  /// Such as "2.3.2". Empty unless the server answers, which hosted ones do not.
  std::string version();
  /// Streams the file to `path`, which is encoded and follows the server's URL.
  void put(std::string_view path, File& file);

  /// Calls `work` again, a few times and after growing pauses, while it fails in a way that may
  /// pass. So it must allow for its last request having been carried out.
  void retrying(const std::function<void()>& work);

 private:
  using Clock = std::chrono::steady_clock;
  struct Handles;
  struct Transfer;

  Json exchange(Transfer& transfer);
  void configure(Transfer& transfer);
  void perform(Transfer& transfer);
  [[noreturn]] void reject(const Transfer& transfer, long status);

  Endpoint endpoint_;
  const std::atomic<bool>& cancelled_;
  std::unique_ptr<Handles> handles_;
  Clock::time_point not_before_{};
};

}  // namespace baton::detail::mlflow
