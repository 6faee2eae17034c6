#include "result_wire.hpp"

#include "checkpoint/storage/stored_checkpoint.hpp"
#include "session/channel/messages.hpp"
#include "session/checkpoint_wire.hpp"

namespace baton::detail {
namespace {

struct CheckpointMessage {
  std::string folder{};  ///< Empty for none.
  Summary summary{};

  void serialize(auto& archive, unsigned /*version*/) { fields(archive, folder, summary); }
};

struct ResultMessage {
  Status status{};
  std::string error{};
  Metrics metrics{};
  std::string trial_dir{};
  std::vector<CheckpointMessage> best{};
  CheckpointMessage latest{};
  CheckpointMessage earliest_good{};
  CheckpointMessage best_model{};

  void serialize(auto& archive, unsigned /*version*/) {
    fields(archive, status, error, metrics, trial_dir, best, latest, earliest_good, best_model);
  }
};

CheckpointMessage message_for(const std::optional<Checkpoint>& checkpoint) {
  if (!checkpoint) return {};
  CheckpointMessage message{checkpoint->path(), CheckpointAccess::stored(*checkpoint)->summary()};
  message.summary.params = {};  // A Checkpoint does not show them, and each would repeat them.
  return message;
}

std::optional<Checkpoint> checkpoint_in(const CheckpointMessage& message) {
  if (message.folder.empty()) return std::nullopt;
  return CheckpointAccess::wrap(
      std::make_shared<StoredCheckpoint>(message.folder, message.summary));
}

ResultMessage to_message(const Result& result) {
  ResultMessage message{result.status, result.error, result.metrics, result.trial_dir};
  message.latest = message_for(result.latest_checkpoint);
  for (const Checkpoint& checkpoint : result.best_checkpoints) {
    message.best.push_back(message_for(checkpoint));
  }
  message.earliest_good = message_for(result.earliest_good_checkpoint);
  message.best_model = message_for(result.best_model);
  return message;
}

Result from_message(const ResultMessage& message) {
  Result result{.status = message.status,
                .error = message.error,
                .metrics = message.metrics,
                .trial_dir = message.trial_dir,
                .earliest_good_checkpoint = checkpoint_in(message.earliest_good),
                .best_model = checkpoint_in(message.best_model)};
  for (const auto& [folder, summary] : message.best) {
    result.best_checkpoints.push_back(
        CheckpointAccess::wrap(std::make_shared<StoredCheckpoint>(folder, summary)));
  }
  result.latest_checkpoint = checkpoint_in(message.latest);
  if (!message.best.empty()) result.best_checkpoint = result.best_checkpoints.front();
  return result;
}

}  // namespace

Result share_result(Channel& channel, const std::function<Result()>& make) {
  return from_message(from_root(channel, {Call::Kind::finish}, [&] { return to_message(make()); }));
}

}  // namespace baton::detail
