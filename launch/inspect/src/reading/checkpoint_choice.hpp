#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "reading/target.hpp"

namespace baton::inspect {

/// One of a trial's checkpoints as the command line gives it: by its step, its iteration or its
/// name. A number with a leading zero is the end of a name, and so no step.
class CheckpointChoice {
 public:
  /// Throws Refusal if the text is none of these.
  explicit CheckpointChoice(const std::string& text);

  /// Its iteration. Throws Refusal if it fits none of `checkpoints`, or several. `action` is for
  /// that message, as in "cannot rewind".
  [[nodiscard]] std::int64_t among(const std::map<std::int64_t, Path>& checkpoints,
                                   const Path& trial_dir, std::string_view action) const;

 private:
  std::int64_t number_ = -1;
  bool may_be_step_ = false;
};

}  // namespace baton::inspect
