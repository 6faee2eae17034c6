#pragma once

#include <baton/session.hpp>

#include <cstdint>
#include <string>

namespace baton::detail {

/// What a rank is doing when it joins a round. All must be doing the same.
struct Call {
  enum class Kind : std::uint8_t {
    start,
    report,
    report_state,
    save,
    wait_for_checkpoint,
    all_reduce,
    broadcast,
    all_gather,
    barrier,
    returned,
    finish,
    reproducible_sum,
    reduce,
    should_checkpoint,
    protect,
  };

  Kind kind{};
  ElementType type{};
  Op op{};
  int root = 0;
  std::int64_t size = 0;  ///< Of the values in bytes, or for all_gather, of one element.

  bool operator==(const Call&) const = default;
};

inline constexpr Call kStartCall{Call::Kind::start};
inline constexpr Call kSaveCall{Call::Kind::save};

/// As in "did not reach all_reduce".
std::string_view name_of(Call::Kind kind);
/// As in "rank 2 called all_reduce (sum of 10 float32)".
std::string describe(const Call& call);

}  // namespace baton::detail
