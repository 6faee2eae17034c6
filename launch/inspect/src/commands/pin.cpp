#include <fmt/core.h>

#include "checkpoint/storage/store.hpp"
#include "core/address.hpp"
#include "core/bucket/objects.hpp"
#include "core/files.hpp"
#include "inspect/commands.hpp"
#include "reading/checkpoint_choice.hpp"
#include "table.hpp"
#include "trial/scores.hpp"

namespace baton::inspect {

int pin(std::string path, const std::string& step, bool is_undone) {
  if (!step.empty()) {
    const Path trial = find_trial(path);
    const auto checkpoints = detail::CheckpointStore{trial}.list();
    path = checkpoints.at(CheckpointChoice{step}.among(checkpoints, trial, "pin in"));
  }
  const Target target = find_target(path);
  const Path folder = detail::full_path(target.folder);
  if (target.kind != Target::Kind::checkpoint ||
      folder.parent_path().filename() != detail::kCheckpointsFolder) {
    throw Refusal(
        fmt::format("{} is not one of a trial's checkpoints. Give a trial and a step, or a folder "
                    "in its checkpoints/.",
                    path));
  }
  const Path pin = folder / detail::kPinFile;
  if (is_undone) {
    if (detail::is_address(pin)) {
      detail::bucket::remove(pin);
    } else {
      detail::file_system().remove(pin);
    }
    print_line(fmt::format("{} is no longer pinned.", path));
    return 0;
  }
  static_cast<void>(Checkpoint::open(folder));
  detail::put_small_file(pin, "");
  detail::file_system().refresh(folder / detail::kStateFile);
  if (!detail::path_exists(folder / detail::kStateFile))
    throw Error(fmt::format("{} was pruned just now.", path));
  print_line(fmt::format("Pinned {}.", path));
  return 0;
}

}  // namespace baton::inspect
