#include "mlflow/client.hpp"

#include <curl/curl.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <exception>
#include <nlohmann/json.hpp>
#include <thread>

#include "core/text.hpp"

namespace baton::detail::mlflow {
namespace {

constexpr int kTries = 4;
constexpr std::chrono::milliseconds kFirstPause{250};
constexpr std::chrono::seconds kLongestRetryAfter{600};
constexpr int kCancelPollMilliseconds = 20;
constexpr long kConnectSeconds = 20;
constexpr std::size_t kLargestAnswer = std::size_t{256} << 20;
constexpr std::size_t kLongestReason = 400;

/// MLflow's own words for a failure. Other bodies, such as a proxy's page, are not shown.
std::string reason_in(const std::string& answer) {
  try {
    const Json json = parse_json(answer);
    return fmt::format("{}: {}", json.at("error_code").get<std::string>(),
                       json.value("message", ""));
  } catch (const std::exception&) {
    return {};
  }
}

}  // namespace

struct Client::Handles {
  std::unique_ptr<CURLM, decltype(&curl_multi_cleanup)> multi{curl_multi_init(),
                                                              curl_multi_cleanup};
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> easy{curl_easy_init(), curl_easy_cleanup};
};

struct Client::Transfer {
  enum class Verb : std::uint8_t { get, post, put };

  Verb verb = Verb::get;
  std::string path{};
  std::string_view name{};  ///< For messages.
  std::int64_t size = 0;
  std::function<std::int64_t(std::int64_t, std::span<std::byte>)> read{};

  std::int64_t sent = 0;
  std::exception_ptr read_failure{};
  std::string answer{};
  std::array<char, CURL_ERROR_SIZE> error{};
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers{nullptr, curl_slist_free_all};

  void add_header(const std::string& line) {
    headers.reset(curl_slist_append(headers.release(), line.c_str()));
  }

  static std::size_t give(char* into, std::size_t /*one*/, std::size_t room, void* self) {
    Transfer& transfer = *static_cast<Transfer*>(self);
    try {
      const auto count =
          transfer.read(transfer.sent, std::as_writable_bytes(std::span{into, room}));
      transfer.sent += count;
      return static_cast<std::size_t>(count);
    } catch (...) {
      transfer.read_failure = std::current_exception();
      return CURL_READFUNC_ABORT;
    }
  }

  static std::size_t take(char* from, std::size_t /*one*/, std::size_t count, void* self) {
    std::string& answer = static_cast<Transfer*>(self)->answer;
    if (answer.size() + count > kLargestAnswer) return 0;
    answer.append(from, count);
    return count;
  }
};

std::string url_encode(std::string_view text, std::string_view keep) {
  std::string out;
  for (const char c : text) {
    const bool plain = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
                       c == '-' || c == '.' || c == '_' || c == '~';
    if (plain || keep.find(c) != std::string_view::npos) {
      out += c;
    } else {
      out += fmt::format("%{:02X}", static_cast<unsigned char>(c));
    }
  }
  return out;
}

Client::Client(Endpoint endpoint, const std::atomic<bool>& cancelled)
    : endpoint_(std::move(endpoint)), cancelled_(cancelled) {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  if (started == CURLE_OK) handles_ = std::make_unique<Handles>();
  if (!handles_ || !handles_->multi || !handles_->easy) throw Error("cannot start libcurl");
}

Client::~Client() = default;

Json Client::get(std::string_view method, const std::map<std::string, std::string>& query) {
  Transfer transfer{.path = fmt::format("/api/2.0/mlflow/{}", method), .name = method};
  char separator = '?';
  for (const auto& [key, value] : query) {
    transfer.path += fmt::format("{}{}={}", std::exchange(separator, '&'), key, url_encode(value));
  }
  return exchange(transfer);
}

Json Client::post(std::string_view method, const Json& body) {
  const std::string text = dump_json(body);
  Transfer transfer{.verb = Transfer::Verb::post,
                    .path = fmt::format("/api/2.0/mlflow/{}", method),
                    .name = method,
                    .size = std::ssize(text)};
  transfer.read = [&](std::int64_t offset, std::span<std::byte> into) {
    return static_cast<std::int64_t>(text.copy(reinterpret_cast<char*>(into.data()), into.size(),
                                               static_cast<std::size_t>(offset)));
  };
  transfer.add_header("Content-Type: application/json");
  return exchange(transfer);
}

std::string Client::version() {
  Transfer transfer{.path = "/version", .name = "version"};
  configure(transfer);
  try {
    perform(transfer);
  } catch (const Failure&) {
    return {};
  }
  const std::string& text = transfer.answer;
  return text.substr(0, std::min<std::size_t>(text.find_first_not_of("0123456789."), 20));
}

void Client::put(std::string_view path, File& file) {
  Transfer transfer{.verb = Transfer::Verb::put,
                    .path = std::string{path},
                    .name = "an artifact's upload",
                    .size = file.size()};
  transfer.read = [&](std::int64_t offset, std::span<std::byte> into) {
    return file.read(offset, into);
  };
  transfer.add_header("Content-Type: application/octet-stream");
  exchange(transfer);
}

void Client::retrying(const std::function<void()>& work) {
  std::exception_ptr earlier;
  for (int tries = 1;; ++tries) {
    try {
      work();
      return;
    } catch (const Json::exception& error) {
      throw Error(fmt::format("{} does not answer as MLflow does: {}", url(), error.what()));
    } catch (const Failure& failure) {
      // The earlier failure says why time ran out.
      if (cancelled_ && earlier) std::rethrow_exception(earlier);
      if (cancelled_ || !failure.may_pass() || tries == kTries) throw;
      earlier = std::current_exception();
      not_before_ = std::max(not_before_, Clock::now() + (kFirstPause * (1 << (tries - 1))));
    }
  }
}

Json Client::exchange(Transfer& transfer) {
  while (!cancelled_ && Clock::now() < not_before_) {
    std::this_thread::sleep_for(std::chrono::milliseconds{kCancelPollMilliseconds});
  }
  configure(transfer);
  perform(transfer);

  long status = 0;
  curl_easy_getinfo(handles_->easy.get(), CURLINFO_RESPONSE_CODE, &status);
  if (status < 200 || status >= 300) reject(transfer, status);
  if (transfer.verb == Transfer::Verb::put && transfer.answer.empty()) return {};
  try {
    if (Json json = parse_json(transfer.answer); json.is_object()) return json;
  } catch (const Error&) {
    // Its text would quote the answer.
  }
  throw Error(
      fmt::format("{} answered {} with something other than MLflow's JSON, such as a sign-in page",
                  url(), transfer.name));
}

void Client::configure(Transfer& transfer) {
  CURL* easy = handles_->easy.get();
  curl_easy_reset(easy);
  const auto set = [easy](CURLoption option, auto value) { curl_easy_setopt(easy, option, value); };

  set(CURLOPT_URL, (url() + transfer.path).c_str());
  set(CURLOPT_USERAGENT, "baton");
  set(CURLOPT_NOSIGNAL, 1L);
#if LIBCURL_VERSION_NUM >= 0x075700
  set(CURLOPT_QUICK_EXIT, 1L);  // Or giving up would wait for a name server that never answers.
#endif
  set(CURLOPT_CONNECTTIMEOUT, std::min(kConnectSeconds, endpoint_.patience_seconds));
  // A limit on silence and not on the whole, which a checkpoint's upload could exceed.
  set(CURLOPT_LOW_SPEED_LIMIT, 1L);
  set(CURLOPT_LOW_SPEED_TIME, endpoint_.patience_seconds);
  set(CURLOPT_ERRORBUFFER, transfer.error.data());
  set(CURLOPT_WRITEFUNCTION, &Transfer::take);
  set(CURLOPT_WRITEDATA, &transfer);

  // With a body that it cannot rewind, libcurl does not silently repeat a request whose answer is
  // lost.
  set(CURLOPT_READFUNCTION, &Transfer::give);
  set(CURLOPT_READDATA, &transfer);
  if (transfer.verb == Transfer::Verb::post) {
    set(CURLOPT_POST, 1L);
    set(CURLOPT_POSTFIELDSIZE_LARGE, curl_off_t{transfer.size});
  } else if (transfer.verb == Transfer::Verb::put) {
    set(CURLOPT_UPLOAD, 1L);
    set(CURLOPT_INFILESIZE_LARGE, curl_off_t{transfer.size});
  }

  if (!endpoint_.username.empty()) {
    set(CURLOPT_USERNAME, endpoint_.username.c_str());
    set(CURLOPT_PASSWORD, endpoint_.password.c_str());
  }
  if (!endpoint_.token.empty()) transfer.add_header("Authorization: Bearer " + endpoint_.token);
  if (!endpoint_.workspace.empty()) {
    transfer.add_header("X-MLFLOW-WORKSPACE: " + endpoint_.workspace);
  }
  transfer.add_header("Expect:");
  set(CURLOPT_HTTPHEADER, transfer.headers.get());

  if (!endpoint_.verify_tls) {
    set(CURLOPT_SSL_VERIFYPEER, 0L);
    set(CURLOPT_SSL_VERIFYHOST, 0L);
  }
  if (const std::string& path = endpoint_.server_certificate; !path.empty()) {
    const bool is_folder = posix_file_system().status(path).type == FileType::directory;
    set(is_folder ? CURLOPT_CAPATH : CURLOPT_CAINFO, path.c_str());
  }
  if (!endpoint_.client_certificate.empty()) {
    set(CURLOPT_SSLCERT, endpoint_.client_certificate.c_str());
  }
}

void Client::perform(Transfer& transfer) {
  CURLM* multi = handles_->multi.get();
  int running = 1;
  CURLMcode state = curl_multi_add_handle(multi, handles_->easy.get());
  while (state == CURLM_OK && !cancelled_) {
    state = curl_multi_perform(multi, &running);
    if (state != CURLM_OK || running == 0) break;
    state = curl_multi_poll(multi, nullptr, 0, kCancelPollMilliseconds, nullptr);
  }
  int others = 0;
  const CURLMsg* done = curl_multi_info_read(multi, &others);
  const CURLcode code = done ? done->data.result : CURLE_ABORTED_BY_CALLBACK;
  curl_multi_remove_handle(multi, handles_->easy.get());

  if (code == CURLE_OK) return;
  if (transfer.read_failure) std::rethrow_exception(transfer.read_failure);
  std::string why = transfer.error[0] != '\0' ? transfer.error.data() : curl_easy_strerror(code);
  if (code == CURLE_SEND_FAIL_REWIND) why = "the connection was lost";
  if (code == CURLE_ABORTED_BY_CALLBACK) {
    why = state == CURLM_OK ? "the time to wait is up" : curl_multi_strerror(state);
  }
  if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
    throw Refusal(
        fmt::format("cannot trust {}: {}. Name its certificate authority's file in "
                    "MLFLOW_TRACKING_SERVER_CERT_PATH.",
                    url(), why));
  }
  if (code == CURLE_SSL_CERTPROBLEM) {
    throw Refusal(fmt::format("cannot use MLFLOW_TRACKING_CLIENT_CERT_PATH: {}", why));
  }
  throw Failure(fmt::format("no answer from {}: {}", url(), why), 0);
}

void Client::reject(const Transfer& transfer, long status) {
  curl_off_t retry_after = 0;
  curl_easy_getinfo(handles_->easy.get(), CURLINFO_RETRY_AFTER, &retry_after);
  not_before_ = Clock::now() + std::clamp(std::chrono::seconds{retry_after},
                                          std::chrono::seconds{0}, kLongestRetryAfter);

  std::string message = fmt::format("{} answered {} with HTTP {}", url(), transfer.name, status);
  if (status == 401 || status == 403) {
    throw Refusal(fmt::format(
        "{}. Check MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or "
        "MLFLOW_TRACKING_TOKEN{}.",
        message, status == 403 ? ", and that the server's --allowed-hosts has this name" : ""));
  }
  if (status >= 300 && status < 400) {
    throw Refusal(message +
                  ". Baton follows no redirect, so that credentials go nowhere else. Give the "
                  "server's final address.");
  }
  if (const std::string reason = reason_in(transfer.answer); !reason.empty()) {
    message += ": " + quote(endpoint_.redact(reason).substr(0, kLongestReason));
  }
  throw Failure(message, status);
}

}  // namespace baton::detail::mlflow
