#include "submit/job_array.hpp"

#include <baton/error.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "core/text.hpp"

namespace baton::launch {

JobArray JobArray::parse(std::string_view text) {
  constexpr int kLargest = 1'000'000'000;
  std::string_view rest = text;
  const auto refusal = [text] {
    return Refusal(fmt::format("--array takes indices such as 1-8, 0-30:10, 1,4,9 or 1-8%2, not {}",
                               detail::quote(text)));
  };
  const auto skip_spaces = [&rest] {
    rest.remove_prefix(std::min(rest.find_first_not_of(' '), rest.size()));
  };
  const auto number = [&](int least) {
    skip_spaces();
    int value = 0;
    const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), value);
    if (error != std::errc{} || value < least || value > kLargest) throw refusal();
    rest.remove_prefix(static_cast<std::size_t>(end - rest.data()));
    skip_spaces();
    return value;
  };
  const auto accept = [&rest](char wanted) {
    if (!rest.starts_with(wanted)) return false;
    rest.remove_prefix(1);
    return true;
  };

  JobArray array;
  do {
    IndexRange range;
    range.last = range.first = number(0);
    if (accept('-')) {
      range.last = number(range.first);
      if (accept(':')) range.step = number(1);
    }
    array.ranges.push_back(range);
  } while (accept(','));
  if (accept('%')) array.most_at_once = number(1);
  if (!rest.empty()) throw refusal();
  return array;
}

std::string JobArray::indices() const {
  std::string text;
  for (const auto& [first, last, step] : ranges) {
    text += fmt::format("{}{}", text.empty() ? "" : ",", first);
    if (last > first) text += fmt::format("-{}", last);
    if (last > first && step > 1) text += fmt::format(":{}", step);
  }
  return text;
}

void JobArray::require_one_range(std::string_view scheduler) const {
  if (ranges.size() == 1) return;
  throw Refusal(fmt::format("--array {}: {} takes one range, not a list. Submit each part alone.",
                            indices(), scheduler));
}

void JobArray::require_no_zero(std::string_view scheduler) const {
  if (std::ranges::count(ranges, 0, &IndexRange::first) == 0) return;
  throw Refusal(fmt::format("--array {}: {} counts from 1", indices(), scheduler));
}

}  // namespace baton::launch
