#include "commands/skip.hpp"

#include <baton/error.hpp>

#include <fmt/core.h>

#include <charconv>
#include <map>

#include "core/process.hpp"
#include "core/text.hpp"
#include "data/sample_order.hpp"
#include "data/shards.hpp"

namespace baton::inspect {
namespace {

/// With the skips that lie ahead of them.
std::map<std::string, detail::Position> streams_of(
    const detail::Summary& summary, const std::vector<detail::SkippedBatches>& skips) {
  std::map<std::string, detail::Position> streams;
  for (const auto& [name, record] : summary.positions) {
    if (const auto position = detail::Position::from_record(record))
      streams.emplace(name, *position);
  }
  for (const detail::SkippedBatches& skip : skips) {
    if (const auto found = streams.find(skip.dataset); found != streams.end())
      found->second.skips.add({skip.first, skip.end}, found->second.step);
  }
  return streams;
}

std::int64_t number_in_skip(std::string_view text, const std::string& request) {
  std::int64_t number = -1;
  const char* const end = text.data() + text.size();
  if (std::from_chars(text.data(), text.data() + text.size(), number).ptr != end || number < 0 ||
      number > detail::kMostSkipped / 2) {
    throw Refusal(fmt::format(
        "--skip cannot be {}. Give a number of batches such as 200, or steps such as 1400-1499.",
        detail::quote(request)));
  }
  return number;
}

std::string choose_stream(const std::map<std::string, detail::Position>& streams,
                          const std::string& request) {
  if (streams.empty()) {
    throw Refusal(
        "cannot skip batches: that checkpoint has no position in a stream of shard.batches, or in "
        "a Trainer's dataset that is indexed and never reloaded. Nothing was changed.");
  }
  const std::size_t equals = request.rfind('=');
  if (equals == std::string::npos && streams.size() == 1) return streams.begin()->first;
  if (std::string name = request.substr(0, equals);
      equals != std::string::npos && streams.contains(name))
    return name;
  std::vector<std::string> names;
  names.reserve(streams.size());
  for (const auto& [name, position] : streams) names.push_back(name);
  throw Refusal(fmt::format(
      "cannot skip batches: that checkpoint has positions in {}. Name one, as in --skip {}=200.",
      detail::quote_list(names), names.front()));
}

}  // namespace

void change_skips(std::vector<detail::SkippedBatches>& skips, const std::string& request,
                  const detail::Summary& summary, double last_start) {
  // Steps are those of the last attempt, so that asking again changes nothing until another has
  // run.
  std::vector<detail::SkippedBatches> in_effect = skips;
  std::erase_if(in_effect,
                [&](const detail::SkippedBatches& one) { return one.time > last_start; });
  const auto streams = streams_of(summary, in_effect);
  const std::string name = choose_stream(streams, request);
  const detail::Position& position = streams.at(name);
  const std::int64_t next = position.skips.batches_in(position.step);
  const std::string_view amount = std::string_view{request}.substr(request.rfind('=') + 1);
  const std::size_t dash = amount.find('-');
  const std::int64_t number = number_in_skip(amount.substr(0, dash), request);

  detail::SkippedBatches skip{name, next, position.skips.batches_in(position.step + number),
                              summary.iteration, detail::unix_time()};
  if (dash != std::string_view::npos) {
    const std::int64_t last = number_in_skip(amount.substr(dash + 1), request);
    if (number <= position.step || last < number) {
      throw Refusal(fmt::format(
          "cannot skip the steps {} to {}: that checkpoint has finished step {}. Give later steps, "
          "the first before the last, or choose an earlier checkpoint.",
          number, last, position.step));
    }
    // A report's step counts the batch that it is about.
    skip.first = position.skips.batch_of(number - 1);
    skip.end = position.skips.batch_of(last - 1) + 1;
  }
  if (skip.first < skip.end) {
    skip.time = std::max(skip.time, last_start + 1e-3);  // Hosts' clocks may differ.
    skips.push_back(skip);
  } else {
    std::erase_if(skips, [&](const detail::SkippedBatches& one) {
      return one.dataset == name && one.end > next;
    });
  }
}

std::vector<std::string> describe_skips(const std::vector<detail::SkippedBatches>& skips,
                                        const detail::Summary& summary) {
  std::vector<std::string> lines;
  for (const auto& [name, position] : streams_of(summary, skips)) {
    for (const auto [first, end] : position.skips.ranges()) {
      if (first < position.skips.batches_in(position.step)) continue;
      const std::string who =
          name == detail::kLoopPosition ? "The Trainer" : "Dataset " + detail::quote(name);
      lines.push_back(fmt::format("{} will skip {} {} after step {}.", who, end - first,
                                  end - first == 1 ? "batch" : "batches",
                                  position.skips.steps_before(first)));
    }
  }
  return lines;
}

}  // namespace baton::inspect
