#pragma once

#include <baton/tracker.hpp>

#include <deque>
#include <string>

#include "mlflow/client.hpp"

namespace baton::detail::mlflow {

/// Files on their way to a run's artifacts. To send one again only overwrites it.
class Artifacts {
 public:
  Artifacts(Client& client, const std::string& artifact_uri);

  /// False if the server leaves it to clients to reach its artifact store, as Baton cannot.
  [[nodiscard]] bool are_served() const { return !root_.empty(); }

  /// Queues it under the names by which MLflow's image charts find its key and step.
  void add_image(const TrackedImage& image, const TrackedReport& report);
  /// Queues a file, or all those in a folder.
  void add_tree(const Path& from, const std::string& to);

  /// Empties the queue. If it throws, what was not sent is still queued.
  void send();

 private:
  struct Upload {
    Path from;
    std::string to;
  };

  Client& client_;
  std::string root_;
  std::deque<Upload> queue_;
};

}  // namespace baton::detail::mlflow
