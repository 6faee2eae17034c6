#include "sdk/requests.hpp"

#include <fmt/core.h>

#include <initializer_list>
#include <utility>

#include "core/json.hpp"
#include "core/text.hpp"

namespace baton::detail {
namespace {

using NamedSource = std::pair<std::string_view, std::string_view>;
const std::initializer_list<NamedSource> kAdapterSources{
#include "tracker_adapters.inc"
};

std::string request_text(std::string_view text) {
  std::string out;
  append_quoted(out, text);
  return out;
}

/// A path's bytes that are not UTF-8 become the lone surrogates that Python turns back into them.
std::string request_path(const std::filesystem::path& path) {
  if (is_utf8(path.native())) return request_text(path.native());
  std::string out = "\"";
  for (const char letter : path.native()) {
    const auto byte = static_cast<unsigned char>(letter);
    out += fmt::format("\\u{:04x}", byte < 0x80 ? byte : 0xdc00 + byte);
  }
  return out + '"';
}

template <typename Range, typename Encode>
std::string request_list(const Range& items, const Encode& encode) {
  std::string out = "[";
  for (const auto& item : items) {
    if (out.size() > 1) out += ',';
    out += encode(item);
  }
  return out + ']';
}

std::string request_image(const TrackedImage& image, const std::filesystem::path& trial_dir) {
  const auto file = [&](const std::filesystem::path& path) {
    return request_path(std::filesystem::absolute(path).lexically_proximate(trial_dir));
  };
  const auto row = [&](const auto& files) { return request_list(files, file); };
  return fmt::format(R"({{"key":{},"file":{},"columns":{},"rows":{}}})", request_text(image.key),
                     file(image.file), request_list(image.columns, request_text),
                     request_list(image.rows, row));
}

}  // namespace

std::vector<std::string> adapter_command(const std::string& python, std::string_view vendor) {
  return {python, "-c", std::string{kAdapterSources.begin()->second}, std::string{vendor}};
}

std::string adapter_request() {
  const auto encode = [](const NamedSource& source) {
    return fmt::format("[{},{}]", request_text(source.first), request_text(source.second));
  };
  return request_list(std::span{kAdapterSources}.subspan(1), encode) + '\n';
}

std::string open_request(const TrackedRun& run, const Metrics& options, Status status_if_cut_off) {
  return fmt::format(R"({{"call":"open","status_if_cut_off":"{}","options":{},)"
                     R"("run":{{"id":{},"experiment":{},"trial":{},"trial_dir":{},)"
                     R"("folder":{},"params":{},"started":{}}}}})"
                     "\n",
                     to_string(status_if_cut_off), to_json_text(options), request_text(run.id),
                     request_text(run.experiment), request_text(run.trial),
                     request_path(std::filesystem::absolute(run.trial_dir)),
                     request_path(std::filesystem::absolute(run.folder)), to_json_text(run.params),
                     run.started);
}

std::string log_request(std::span<const TrackedReport> reports,
                        const std::filesystem::path& trial_dir) {
  const auto image = [&](const TrackedImage& one) { return request_image(one, trial_dir); };
  const auto report = [&](const TrackedReport& one) {
    return fmt::format(
        R"({{"iteration":{},"step":{},"score_id":{},"time":{},"metrics":{},"images":{}}})",
        one.iteration, one.step, request_text(one.score_id), one.time, to_json_text(one.metrics),
        request_list(one.images, image));
  };
  return fmt::format("{{\"call\":\"log\",\"reports\":{}}}\n", request_list(reports, report));
}

std::string close_request(Status status) {
  return fmt::format("{{\"call\":\"close\",\"status\":\"{}\"}}\n", to_string(status));
}

}  // namespace baton::detail
