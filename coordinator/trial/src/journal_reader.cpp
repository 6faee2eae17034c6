#include "trial/journal_reader.hpp"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>

#include "core/files.hpp"
#include "core/json.hpp"
#include "media_record.hpp"
#include "trial/journal_bisect.hpp"

namespace baton::detail {
namespace {

JournalLine decode_line(std::string_view text) {
  try {
    const Json json = parse_json(text);
    constexpr std::int64_t kMostAttempts = std::numeric_limits<int>::max() / 2;
    JournalLine line{whole_number_at(json, "iteration"), json.at("time"),
                     static_cast<int>(whole_number_at(json, "attempt", kMostAttempts)),
                     metrics_from_json(json.at("metrics"))};
    if (const auto media = json.find("media"); media != json.end()) {
      line.images = media_from_json(*media);
    }
    if (json.contains("step")) line.step = whole_number_at(json, "step");
    return line;
  } catch (const Json::exception& error) {
    throw Error(error.what());
  }
}

}  // namespace

std::optional<JournalLine> parse_journal_line(std::string_view text) {
  try {
    return decode_line(text);
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::string journal_line_problem(std::string_view text) {
  try {
    decode_line(text);
    return {};
  } catch (const Error& error) {
    return error.what();
  }
}

void read_lines_backwards(File& file,
                          const std::function<bool(std::int64_t, std::string_view)>& visit) {
  read_lines_backwards(file, file.size(), visit);
}

void read_lines_backwards(File& file, std::int64_t end,
                          const std::function<bool(std::int64_t, std::string_view)>& visit) {
  constexpr std::int64_t kLeastRead = 65536;
  std::int64_t start = end;
  std::string held;  // The bytes from `start` up to the lines that have been visited.
  while (start > 0 || !held.empty()) {
    const std::size_t newline =
        held.size() < 2 ? std::string::npos : held.rfind('\n', held.size() - 2);
    if (newline == std::string::npos && start > 0) {
      const std::int64_t size = std::min(start, std::max(kLeastRead, std::ssize(held)));
      start -= size;
      held.insert(0, read_text(file, start, size));
      continue;
    }
    const std::size_t line = newline + 1;  // npos + 1 is 0.
    if (!visit(start + static_cast<std::int64_t>(line), std::string_view{held}.substr(line)))
      return;
    held.resize(line);
  }
}

std::optional<JournalLine> last_journal_line(const Path& trial_dir) {
  std::optional<JournalLine> last;
  const auto file = open_journal(trial_dir);
  if (!file) return last;
  read_lines_backwards(*file, [&](std::int64_t /*offset*/, std::string_view text) {
    last = parse_journal_line(text);
    return !last;
  });
  return last;
}

}  // namespace baton::detail
