// Logs images as a script says. Usage: painter STORAGE SCRIPT
//
// The script is a JSON list of steps, each run on every rank unless it has a "rank":
//
//   {"do": "image", "key": ..., "image": IMAGE}     with "thread": true, from another thread
//   {"do": "table", "key": ..., "columns": [...], "rows": [[IMAGE, ...], ...]}
//   {"do": "report"}, {"do": "save"}, {"do": "kill"}
//   {"do": "slow", "seconds": ...}                  from now on, creating a PNG takes that long
//   {"do": "full", "name": ...}                     the disk is full for files whose names end so
//
// An IMAGE has "file" (raw values), "type" and "shape", and may have "channels", "low" and "high".
// A step that is refused prints why, and the script goes on. A resume runs the whole script.

#include <baton/baton.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <future>
#include <nlohmann/json.hpp>
#include <thread>

#include "core/files.hpp"
#include "core/json.hpp"
#include "support/forwarding_file_system.hpp"

namespace {

namespace session = baton::session;
using namespace baton::detail;

constexpr std::int64_t kLargestFile = std::int64_t{1} << 30;

class TroubledPictures final : public baton::testing::ForwardingFileSystem {
 public:
  std::unique_ptr<File> open(const Path& path, OpenMode mode) override {
    if (mode != OpenMode::create || path.extension() != ".png")
      return ForwardingFileSystem::open(path, mode);
    std::this_thread::sleep_for(delay);
    if (!full_for.empty() && path.native().ends_with(full_for))
      throw IoError("create", path, ENOSPC);
    return ForwardingFileSystem::open(path, mode);
  }

  baton::Seconds delay{};
  std::string full_for;
};

template <typename T>
baton::Image image_of_type(const Json& spec) {
  const std::string bytes = read_file(spec.at("file").get<std::string>(), kLargestFile);
  std::vector<T> values(bytes.size() / sizeof(T));
  std::ranges::copy(bytes_of(bytes), std::as_writable_bytes(std::span{values}).begin());

  baton::ImageOptions options{.low = spec.value("low", 0.0)};
  if (spec.contains("high")) options.high = spec.at("high").get<double>();
  if (spec.contains("channels")) {
    options.channels =
        spec.at("channels") == "first" ? baton::Channels::first : baton::Channels::last;
  }
  return {values, spec.at("shape").get<std::vector<std::int64_t>>(), options};
}

baton::Image image_of(const Json& spec) {
  if (spec.at("type") == "float32") return image_of_type<float>(spec);
  if (spec.at("type") == "float64") return image_of_type<double>(spec);
  return image_of_type<std::uint8_t>(spec);
}

baton::ImageTable table_of(const Json& step) {
  baton::ImageTable table{.columns = step.at("columns").get<std::vector<std::string>>()};
  for (const Json& row : step.at("rows")) {
    auto& cells = table.rows.emplace_back();
    for (const Json& cell : row) cells.push_back(image_of(cell));
  }
  return table;
}

void perform(const Json& step, TroubledPictures& files) {
  const Json& action = step.at("do");
  const std::string key = step.value("key", "");
  if (action == "image") {
    const auto policy = step.contains("thread") ? std::launch::async : std::launch::deferred;
    std::async(policy, [&] { session::log_image(key, image_of(step.at("image"))); }).get();
  } else if (action == "table") {
    session::log_table(key, table_of(step));
  } else if (action == "report") {
    session::report({{"loss", 0.5}});
  } else if (action == "save") {
    int value = 0;
    session::report({{"loss", 0.5}}, baton::State{}.replicated("value", value));
    session::wait_for_checkpoint();
  } else if (action == "full") {
    files.full_for = step.at("name").get<std::string>();
  } else if (action == "slow") {
    files.delay = baton::Seconds{step.at("seconds").get<double>()};
  } else {
    static_cast<void>(std::raise(SIGKILL));
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const Json script = parse_json(read_file(argv[2], kLargestFile));
  TroubledPictures files;
  const ScopedFileSystem scope{files};
  const auto train = [&] {
    if (const auto checkpoint = session::get_checkpoint()) checkpoint->discard("");
    const int rank = session::get_world_rank();
    for (const Json& step : script) {
      try {
        if (step.value("rank", rank) == rank) perform(step, files);
      } catch (const baton::Refusal& refusal) {
        fmt::print("refused: {}\n", refusal.what());
      }
    }
  };
  return baton::fit({.storage = argv[1], .experiment = "test"}, train).exit_code();
}
