#include "submit/request.hpp"

#include <baton/error.hpp>

#include <fmt/core.h>

#include <algorithm>

#include "core/quantities.hpp"
#include "core/shell.hpp"
#include "core/text.hpp"

namespace baton::launch {
namespace {

using namespace std::chrono_literals;
using detail::quote;

constexpr std::string_view kNameMarks = "._-";

/// Each scheduler reads quotes in its own way, so text that would need them is refused.
std::string plain(std::string_view flag, const std::string& text, std::string_view marks) {
  if (detail::is_made_of(text, marks) && !text.starts_with('-')) return text;
  throw Refusal(fmt::format("{} {} may hold only letters, digits and {}, with no dash first", flag,
                            quote(text), quote(marks)));
}

/// PBS and Grid Engine want a letter first.
std::string job_name(const std::string& given, const std::string& subject) {
  constexpr std::size_t kLongest = 100;
  const auto starts_well = [](const std::string& name) {
    const std::string first = detail::lower_case(name.substr(0, 1));
    return first >= "a" && first <= "z";
  };
  if (!given.empty()) {
    if (starts_well(given) && given.size() <= kLongest) return plain("--name", given, kNameMarks);
    throw Refusal(fmt::format("--name {} must start with a letter, and have at most {} characters",
                              quote(given), kLongest));
  }
  std::string name = starts_well(subject) ? subject : "job-" + subject;
  std::ranges::replace_if(
      name, [](char c) { return !detail::is_made_of({&c, 1}, kNameMarks); }, '_');
  return name.substr(0, kLongest);
}

template <typename Parse>
auto parse_flag(std::string_view flag, const std::string& text, Parse parse) {
  try {
    return parse(text);
  } catch (const Refusal& refusal) {
    throw Refusal(fmt::format("{}: {}", flag, refusal.what()));
  }
}

std::chrono::seconds job_time(const std::string& text) {
  // 90 is minutes to Slurm and seconds to PBS; 1:30 is minutes to Slurm and hours to LSF.
  if (!text.empty() && text.find_first_not_of("0123456789.: \t\r\n") == std::string::npos &&
      std::ranges::count(text, ':') < 2) {
    throw Refusal(fmt::format(
        "--time {} means different things to different schedulers. Write it as 90m, 1h30m or "
        "1:30:00.",
        quote(text)));
  }
  const auto time = parse_flag("--time", text, detail::parse_duration);
  if (time < 5s || time > std::chrono::days{365}) {
    throw Refusal(fmt::format("--time {} must be between 5 seconds and 365 days", quote(text)));
  }
  return std::chrono::ceil<std::chrono::seconds>(time);
}

std::int64_t mebibytes(const std::string& text) {
  constexpr std::int64_t kMebibyte = 1 << 20;
  if (text.empty()) return 0;
  const std::int64_t bytes = parse_flag("--memory-per-node", text, detail::parse_size);
  if (bytes >= kMebibyte) return (bytes + kMebibyte - 1) / kMebibyte;
  throw Refusal(fmt::format("--memory-per-node {} must be at least 1M", quote(text)));
}

/// PBS would join a line that ends in a backslash to the next.
void check_directive(const std::string& text) {
  const auto is_control = [](unsigned char c) { return c < ' ' || c == 0x7F; };
  if (text.starts_with('-') && !text.ends_with('\\') && std::ranges::none_of(text, is_control)) {
    return;
  }
  throw Refusal(fmt::format(
      "--directive takes the scheduler's options on one line, as in --directive=--qos=low, not {}",
      quote(text)));
}

}  // namespace

Request Request::from(const SubmitOptions& options, const std::string& subject) {
  if (options.run.ranks < options.nodes) {
    throw Refusal(fmt::format("-n {} is too few ranks for {} nodes. It counts those of all nodes.",
                              options.run.ranks, options.nodes));
  }
  std::ranges::for_each(options.directives, check_directive);
  Request request{
      .name = job_name(options.name, subject),
      .nodes = options.nodes,
      .ranks = options.run.ranks,
      .time = job_time(options.time),
      .partition = plain("--partition", options.partition, "._-+,@"),
      .account = plain("--account", options.account, "._-+:/@"),
      .gpus_per_node = options.gpus_per_node,
      .cpus_per_rank = options.cpus_per_rank,
      .mebibytes_per_node = mebibytes(options.memory_per_node),
      .log_folder = plain("--log-dir", options.log_folder, "._-+/@"),
      .parallel_environment = plain("--parallel-environment", options.parallel_environment, "._-"),
      .directives = options.directives};
  if (!options.array.empty()) request.array = JobArray::parse(options.array);
  if (!request.log_folder.empty() && !request.log_folder.ends_with('/')) request.log_folder += '/';
  request.outlives_nodes = options.run.min_ranks > 0;
  return request;
}

std::string Request::log(const std::string& job, const std::string& index) const {
  return fmt::format("{}{}-{}{}.log", log_folder, name, job, array ? "_" + index : "");
}

std::string Request::time_as_clock() const {
  return fmt::format("{:02}:{:02}:{:02}", time / 1h, time / 1min % 60, time.count() % 60);
}

}  // namespace baton::launch
