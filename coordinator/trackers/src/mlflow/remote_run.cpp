#include "mlflow/remote_run.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/log.hpp"
#include "core/text.hpp"
#include "mlflow/find_run.hpp"

namespace baton::detail::mlflow {
namespace {

constexpr std::size_t kMostItems = 1000;
constexpr std::size_t kMostParamsAndTags = 100;
// The limit is a million. One more item, with every byte escaped, still fits.
constexpr std::size_t kEnoughBytes = 900'000;
/// What earlier releases of MLflow allow for the value of a tag or a param.
constexpr std::array<std::size_t, 3> kOlderLengths{5000, 500, 250};

std::string shortened(const std::string& text, std::size_t limit) {
  return text.size() <= limit ? text : fmt::format("{}...", head(text, limit - 3));
}

/// Protocol Buffers' JSON may have a 64-bit integer as a string, and leaves out a zero.
std::int64_t integer_at(const Json& object, const char* key) {
  const Json value = object.value(key, Json(0));
  return value.is_string() ? std::stoll(value.get<std::string>()) : value.get<std::int64_t>();
}

Json metric_value(double number) {
  if (std::isnan(number)) return "NaN";
  if (std::isinf(number)) return number > 0 ? "Infinity" : "-Infinity";
  return number;
}

/// Whether a file store met a file where it wanted a folder, or the reverse.
bool is_path_clash(std::string_view message) {
  return std::ranges::any_of(std::array{"[Errno 17]", "[Errno 20]", "[Errno 21]"}, [&](auto code) {
    return message.find(code) != std::string_view::npos;
  });
}

}  // namespace

/// The body of one runs/log-batch.
class RemoteRun::Batch {
 public:
  explicit Batch(const std::string& run) : body_{{"run_id", run}} {}

  void add_metric(const std::string& name, const Item& item) {
    body_["metrics"].push_back({{"key", name},
                                {"value", metric_value(item.number)},
                                {"timestamp", item.time},
                                {"step", item.step}});
    bytes_ += name.size() + 128;
    ++items_;
  }

  void add_text(const char* kind, const std::string& name, const std::string& text) {
    Json entry{{"key", name}, {"value", text}};
    bytes_ += dump_json(entry).size() + 1;
    body_[kind].push_back(std::move(entry));
    ++items_;
    ++texts_;
  }

  [[nodiscard]] bool is_empty() const { return items_ == 0; }
  [[nodiscard]] bool is_full() const {
    return texts_ == kMostParamsAndTags || bytes_ >= kEnoughBytes;
  }
  [[nodiscard]] const Json& body() const { return body_; }

 private:
  Json body_;
  std::size_t items_ = 0;
  std::size_t texts_ = 0;
  std::size_t bytes_ = 0;
};

RemoteRun::RemoteRun(Client& client, std::string id)
    : client_(client), id_(std::move(id)), most_items_(kMostItems) {
  client_.retrying([&] { refresh(); });
}

void RemoteRun::store(std::span<const Item> items) {
  while (!items.empty()) {
    client_.retrying([&] { items = items.subspan(send_some(items)); });
  }
}

void RemoteRun::set_status(std::string_view status) {
  if (status == held_.status) return;
  Json body{{"run_id", id_}, {"status", status}};
  if (status != "RUNNING") body["end_time"] = held_.last_time;
  client_.retrying([&] { client_.post("runs/update", body); });
  held_.status = status;
}

void RemoteRun::set_name(const std::string& name) {
  if (name == held_.name) return;
  const Json body{{"run_id", id_}, {"status", held_.status}, {"run_name", name}};
  client_.retrying([&] { client_.post("runs/update", body); });
  held_.name = name;
}

std::string RemoteRun::tag(const std::string& key) const {
  const auto found = held_.tags.find(key);
  return found == held_.tags.end() ? "" : found->second;
}

void RemoteRun::refresh() {
  const Json answer = client_.get("runs/get", {{"run_id", id_}});
  const Json& run = answer.at("run");
  const Json& info = run.at("info");
  if (info.value("lifecycle_stage", "") == "deleted") {
    throw Error(fmt::format("its run on {} has been deleted", client_.url()));
  }
  Held held{.name = info.value("run_name", ""),
            .status = info.value("status", ""),
            .artifact_uri = info.value("artifact_uri", ""),
            .last_time = integer_at(info, "start_time")};
  for (const Json& metric : entries_of(run, "metrics")) {
    held.last_points[metric.at("key")] = {integer_at(metric, "step"),
                                          integer_at(metric, "timestamp")};
    held.last_time = std::max(held.last_time, integer_at(metric, "timestamp"));
    held.metric_names.add(metric.at("key"));
  }
  for (const Json& param : entries_of(run, "params")) {
    held.params[param.at("key")] = param.value("value", "");
    held.param_names.add(param.at("key"));
  }
  for (const Json& tag : entries_of(run, "tags")) {
    held.tags[tag.at("key")] = tag.value("value", "");
    held.tag_names.add(tag.at("key"));
  }
  for (Names* names : {&held.metric_names, &held.param_names, &held.tag_names}) {
    if (limits_.is_file_store) names->treat_as_paths();
    if (limits_.has_no_colons) names->avoid_colons();
  }
  held_ = std::move(held);
}

std::size_t RemoteRun::send_some(std::span<const Item> items) {
  if (is_in_doubt_) refresh();
  is_in_doubt_ = true;
  Batch batch{id_};
  std::size_t count = 0;
  while (count < std::min(items.size(), most_items_) && !batch.is_full())
    add(batch, items[count++]);
  try {
    if (!batch.is_empty()) client_.post("runs/log-batch", batch.body());
  } catch (const Failure& failure) {
    if (!limits_.is_file_store && is_path_clash(failure.what())) {
      limits_.is_file_store = true;
    } else if (!failure.blames_contents()) {
      throw;
    } else if (count == 1) {
      give_way(items.front(), failure);
    } else {
      most_items_ = count / 2;
    }
    return 0;
  }
  is_in_doubt_ = false;
  most_items_ = std::min(2 * most_items_, kMostItems);
  return count;
}

void RemoteRun::give_way(const Item& item, const Failure& failure) {
  if (item.key.find(':') != std::string::npos && !std::exchange(limits_.has_no_colons, true))
    return;

  std::size_t& longest =
      item.kind == Item::Kind::param ? limits_.longest_param : limits_.longest_tag;
  for (const std::size_t length : kOlderLengths) {
    if (length >= std::min(item.text.size(), longest)) continue;
    longest = length;
    return;
  }

  // Baton's own tags are plain, so then the server takes nothing, and no progress may be recorded.
  if (item.kind == Item::Kind::own_tag) throw Error(failure.what());
  refresh();  // It throws if the reason is that the run has been deleted.
  log(LogLevel::warning, "MLflow goes without {}, which it refuses: {}", quote(item.key),
      failure.what());
  limits_.refused.emplace(item.kind, item.key, std::isfinite(item.number));
}

bool RemoteRun::holds(const std::string& name, const Item& metric) {
  const auto found = held_.last_points.find(name);
  if (found == held_.last_points.end()) return false;
  const Point point{metric.step, metric.time};
  const Point& last = found->second;
  // By its step alone, since the repeat of a report that was sent live has another time.
  if (metric.order == Item::Order::later_step) return metric.step <= last.first;
  if (point >= last) return point == last;
  if (metric.order == Item::Order::same_step && metric.step < last.first) return true;
  if (!held_.histories.contains(name)) held_.histories.emplace(name, fetch_history(name));
  return held_.histories.at(name).contains(point);
}

std::set<RemoteRun::Point> RemoteRun::fetch_history(const std::string& name) {
  std::map<std::string, std::string> query{
      {"run_id", id_}, {"metric_key", name}, {"max_results", "25000"}};
  std::set<Point> points;
  while (true) {
    const Json page = client_.get("metrics/get-history", query);
    for (const Json& metric : page.value("metrics", Json::array())) {
      points.emplace(integer_at(metric, "step"), integer_at(metric, "timestamp"));
    }
    query["page_token"] = page.value("next_page_token", "");
    if (query["page_token"].empty()) return points;
  }
}

void RemoteRun::add(Batch& batch, const Item& item) {
  if (!limits_.refused.empty() &&
      limits_.refused.contains({item.kind, item.key, std::isfinite(item.number)})) {
    return;
  }
  if (item.kind == Item::Kind::metric) {
    add_metric(batch, item);
  } else if (item.kind == Item::Kind::param) {
    add_param(batch, item);
  } else {
    add_tag(batch, item);
  }
}

void RemoteRun::add_metric(Batch& batch, const Item& item) {
  const std::string& name = held_.metric_names.name_of(item.key);
  if (holds(name, item)) return;
  batch.add_metric(name, item);
  held_.last_time = std::max(held_.last_time, item.time);
}

void RemoteRun::add_param(Batch& batch, const Item& item) {
  const std::string& name = held_.param_names.name_of(item.key);
  const std::string text = shortened(item.text, limits_.longest_param);
  int versions = 0;
  while (held_.params.contains(version_name(name, versions + 1))) ++versions;
  if (versions > 0 && held_.params.at(version_name(name, versions)) == text) return;
  batch.add_text("params", version_name(name, versions + 1), text);
}

void RemoteRun::add_tag(Batch& batch, const Item& item) {
  const std::string& name =
      item.kind == Item::Kind::own_tag ? item.key : held_.tag_names.name_of(item.key);
  const std::string text = shortened(item.text, limits_.longest_tag);
  const auto [entry, is_new] = held_.tags.try_emplace(name);
  if (!is_new && entry->second == text) return;
  entry->second = text;
  batch.add_text("tags", name, text);
}

}  // namespace baton::detail::mlflow
