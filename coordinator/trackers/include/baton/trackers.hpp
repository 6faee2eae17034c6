#pragma once

#include <baton/tracker.hpp>

#include <filesystem>
#include <memory>
#include <string>

/// The trackers that come with Baton, for `RunConfig::trackers`. An option that is left empty comes
/// from the vendor's own variables and files. Keys and passwords come only from there. With `live`,
/// reports are sent at once and not when a checkpoint covers them: see Tracker::Pace.
namespace baton::trackers {

/// Writes event files in the trial's tensorboard/ folder.
std::shared_ptr<Tracker> tensorboard();

struct MlflowOptions {
  std::string uri{};
  std::string run_name{};  ///< Empty for the trial's name.
  /// Uploads the best checkpoint as an artifact when the run finishes.
  bool upload_best_checkpoint = false;
  bool live = false;
};
std::shared_ptr<Tracker> mlflow(MlflowOptions options = {});

struct WandbOptions {
  std::string project{};  ///< Failing all else, the experiment's name.
  std::string entity{};
  std::string run_name{};  ///< Empty for the trial's name.
  /// What curves are drawn against: "baton_step", "iteration", or a metric such as "epoch". Empty
  /// for what the run last used, or else "baton_step".
  std::string step_metric{};
  bool offline = false;
  bool live = false;
  /// The Python that has the SDK. Empty for BATON_PYTHON, or else python3.
  std::filesystem::path python{};
};
std::shared_ptr<Tracker> wandb(WandbOptions options = {});

struct CometOptions {
  std::string project{};  ///< Failing all else, the experiment's name.
  std::string workspace{};
  std::string run_name{};  ///< Empty for the trial's name.
  /// Archives go here, and nothing is sent.
  std::filesystem::path offline_folder{};
  bool live = false;
  /// As for W&B.
  std::filesystem::path python{};
};
std::shared_ptr<Tracker> comet(CometOptions options = {});

}  // namespace baton::trackers
