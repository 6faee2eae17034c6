#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "mlflow/client.hpp"
#include "mlflow/names.hpp"

namespace baton::detail::mlflow {

/// One thing to store in a run.
struct Item {
  /// The key of an `own_tag` is used as it is. The others are the user's, and may be renamed.
  enum class Kind : std::uint8_t { metric, param, tag, own_tag };

  /// How a metric lies among those that were sent before it.
  enum class Order : std::uint8_t { later_step, same_step, any };

  Kind kind = Kind::metric;
  std::string key{};
  std::string text{};
  double number = 0;
  std::int64_t step = 0;
  std::int64_t time = 0;  ///< In milliseconds. No two values of a key have one step and time.
  Order order = Order::later_step;
};

/// A run on the server. MLflow cannot delete a value, and not every store ignores a repeat. So
/// after any doubt this asks for the last step of each metric, and sends only later ones. Where
/// the step does not tell, it asks for that metric's history.
class RemoteRun {
 public:
  RemoteRun(Client& client, std::string id);

  /// Stores what the server lacks, in order, in as many requests as its limits call for. An item
  /// that it refuses is sent as older servers want it, or else left out with a warning.
  void store(std::span<const Item> items);
  /// Takes MLflow's name for the status. The run ends at the time of its last metric.
  void set_status(std::string_view status);
  void set_name(const std::string& name);

  [[nodiscard]] const std::string& status() const { return held_.status; }
  [[nodiscard]] const std::string& artifact_uri() const { return held_.artifact_uri; }
  /// Empty if there is none.
  [[nodiscard]] std::string tag(const std::string& key) const;

 private:
  class Batch;
  using Point = std::pair<std::int64_t, std::int64_t>;  ///< A step and a time.

  /// What the server had when last asked, with the tags and the status that were sent since.
  struct Held {
    std::string name{};
    std::string status{};
    std::string artifact_uri{};
    std::int64_t last_time = 0;
    std::unordered_map<std::string, Point> last_points{};
    std::unordered_map<std::string, std::set<Point>> histories{};  ///< Those that were needed.
    std::map<std::string, std::string> params{};
    std::map<std::string, std::string> tags{};
    Names metric_names{};
    Names param_names{};
    Names tag_names{};
  };

  /// What this server has shown that it does not take. An item is known by its kind, its key and
  /// whether its number is finite.
  struct Limits {
    std::size_t longest_param = 6000;
    std::size_t longest_tag = 8000;
    bool has_no_colons = false;
    bool is_file_store = false;
    std::set<std::tuple<Item::Kind, std::string, bool>> refused{};
  };

  void refresh();
  /// Sends the first items, and returns how many.
  std::size_t send_some(std::span<const Item> items);
  /// After the server has refused a request with only this item.
  void give_way(const Item& item, const Failure& failure);
  bool holds(const std::string& name, const Item& metric);
  std::set<Point> fetch_history(const std::string& name);
  void add(Batch& batch, const Item& item);
  void add_metric(Batch& batch, const Item& item);
  void add_param(Batch& batch, const Item& item);
  void add_tag(Batch& batch, const Item& item);

  Client& client_;
  std::string id_;
  Held held_;
  bool is_in_doubt_ = false;
  Limits limits_;
  /// Halved at each refusal, which finds the item at fault.
  std::size_t most_items_;
};

}  // namespace baton::detail::mlflow
