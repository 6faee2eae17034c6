#include "run/news.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace baton::launch {

void News::take(const detail::RunEvent& event) {
  using Kind = detail::RunEvent::Kind;
  // A program that has moved on may well remove the trial.
  const auto forget_folders = [this] {
    for (const std::int64_t key : std::exchange(folders, {})) unfinished.erase(key);
  };
  if (event.kind == Kind::entered) {
    forget_folders();
    ++fits;
    world_size = event.number;
    ending.reset();
  }
  if (event.kind == Kind::began) unfinished[folders.emplace_back(event.number)] = false;
  if (event.kind == Kind::output) output_file = event.text;
  if (event.kind == Kind::resumed || event.kind == Kind::saved) {
    for (const std::int64_t key : folders) unfinished[key] = true;
  }
  if (event.kind == Kind::saved) has_saved = true;
  if (event.kind == Kind::advanced || event.kind == Kind::nudged) {
    progress = {fits, event.number};
    is_progress_sure = event.kind == Kind::advanced;
  }
  const auto advance = [&](Progress& furthest) {
    has_new_point = has_new_point || Progress{fits, event.number} > furthest;
    furthest = std::max(furthest, {fits, event.number});
  };
  if (event.kind == Kind::recovered) advance(furthest_start);
  if (event.kind == Kind::recovered || event.kind == Kind::recoverable) advance(furthest_point);
  if (event.kind == Kind::died)
    death_code = std::max(death_code.value_or(0), static_cast<int>(event.number & 255));
  if (event.kind == Kind::stop_command) has_stop_command = true;
  if (event.kind == Kind::job_stopped) is_job_stopped = true;
  if (event.kind == Kind::ended) ending = static_cast<Status>(event.number);
  if (ending == Status::finished) forget_folders();
}

std::string News::list_unfinished() const {
  std::string list;
  for (const auto& [key, has_checkpoint] : unfinished)
    list += fmt::format("{}:{:d} ", key, has_checkpoint);
  return list;
}

}  // namespace baton::launch
