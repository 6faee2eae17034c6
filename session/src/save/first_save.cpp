#include "save/first_save.hpp"

#include <fmt/core.h>

#include "checkpoint/storage/stored_checkpoint.hpp"
#include "core/text.hpp"
#include "session/channel/messages.hpp"

namespace baton::detail {
namespace {

/// Carries a flag for each entry up the tree, which any rank may set.
class CoverageMessage final : public Message {
 public:
  CoverageMessage(std::string own, std::function<std::string(std::string_view)> judge)
      : covered_(std::move(own)), judge_(std::move(judge)) {}

  void absorb(std::string_view body, int /*child*/) override {
    for (std::size_t i = 0; i < covered_.size(); ++i)
      covered_[i] = std::max(covered_[i], body.at(i));
  }
  void write_up(std::string& out) override { out += covered_; }
  void conclude(Flags /*flags*/) override { verdict = judge_(covered_); }
  void write_down(std::string& out) override { out += verdict; }
  void read_down(std::string_view body) override { verdict = body; }

  std::string verdict;

 private:
  std::string covered_;
  std::function<std::string(std::string_view)> judge_;
};

}  // namespace

std::string describe_dropped_entries(Channel& channel, const RunContext& run,
                                     const RestoreLedger& ledger) {
  const Checkpoint& start = run.checkpoint.value();
  const bool is_branch = CheckpointAccess::stored(start)->summary().trial_id != run.trial_id;
  std::vector<Checkpoint::Entry> entries;
  with_heartbeat([&] { entries = start.entries(); });
  // Python's adapters keep their notes under "baton", and discard those by themselves.
  const bool is_used_branch = is_branch && std::ranges::any_of(entries, [&](const auto& entry) {
                                return !is_within(entry.name, "baton") && ledger.covers(entry.name);
                              });
  std::string own;
  for (const auto& entry : entries) own += is_used_branch || ledger.covers(entry.name) ? '1' : '0';

  CoverageMessage message{
      std::move(own), [&](std::string_view covered) {
        std::vector<std::string> dropped;
        for (std::size_t i = 0; i < entries.size(); ++i) {
          if (covered[i] == '0') dropped.push_back(entries[i].name);
        }
        if (dropped.empty()) return std::string{};
        return fmt::format(
            "cannot save: this attempt starts from {}, but has not restored {}, so trained values "
            "would be lost. Declare them before checkpoint.restore(state), or give them up with "
            "checkpoint.discard(prefix).",
            run.starts_from_point() ? "a recovery point" : start.path().filename().string(),
            quote_list(dropped));
      }};
  channel.exchange(kSaveCall, message);
  return message.verdict;
}

}  // namespace baton::detail
