#include "mlflow/artifacts.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "core/checksum.hpp"
#include "core/files.hpp"
#include "mlflow/find_run.hpp"
#include "mlflow/names.hpp"

namespace baton::detail::mlflow {
namespace {

constexpr std::string_view kArtifactService = "/api/2.0/mlflow-artifacts/artifacts/";
constexpr std::size_t kLongestImageKey = 160;  // With the rest, it must fit a file's name.

/// The path on this server. Empty for any other place, to which the credentials must not go.
std::string served_root(const std::string& server, std::string_view uri) {
  for (const std::string& start :
       {std::string{"mlflow-artifacts:/"}, server + std::string{kArtifactService}}) {
    if (uri.starts_with(start) && !uri.substr(start.size()).starts_with('/')) {
      return fmt::format("{}{}/", kArtifactService, url_encode(uri.substr(start.size()), "/%"));
    }
  }
  return {};
}

std::string image_key(const std::string& key) {
  std::string name = acceptable_name(key);
  if (name.size() > kLongestImageKey) {
    name = fmt::format("{}--{:016x}", head(name, kLongestImageKey - 18), checksum(bytes_of(key)));
  }
  std::ranges::replace(name, '/', '~');
  return name;
}

}  // namespace

Artifacts::Artifacts(Client& client, const std::string& artifact_uri)
    : client_(client), root_(served_root(client.url(), artifact_uri)) {}

void Artifacts::add_image(const TrackedImage& image, const TrackedReport& report) {
  const std::string stem = fmt::format("images/{}+step+{}+timestamp+{}+baton", image_key(image.key),
                                       report.step, milliseconds_of(report.time));
  add_tree(image.file, stem + ".png");
  // The chart shows this one, and the other on a click.
  add_tree(image.file, stem + "+compressed.png");
}

void Artifacts::add_tree(const Path& from, const std::string& to) {
  const FileType type = file_system().status(from).type;
  if (type == FileType::regular) queue_.push_back({from, to});
  if (type != FileType::directory) return;
  for (const std::string& name : file_system().list(from)) {
    add_tree(from / name, fmt::format("{}/{}", to, name));
  }
}

void Artifacts::send() {
  for (; !queue_.empty(); queue_.pop_front()) {
    const Upload& upload = queue_.front();
    const auto file = file_system().open(upload.from, OpenMode::read);
    client_.retrying([&] { client_.put(root_ + url_encode(upload.to, "/"), *file); });
  }
}

}  // namespace baton::detail::mlflow
