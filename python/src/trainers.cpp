// What baton/torch/_trainers needs for another framework's Trainer, which has a loop of its own.

#include <baton/checkpoint_config.hpp>

#include <optional>
#include <string>

#include "bindings.hpp"
#include "data/permutation.hpp"
#include "session/active_session.hpp"

namespace baton::python {
namespace {

detail::Session& running_session() {
  detail::Session* const now = detail::session_for_collective("get_context", "has no run");
  if (now == nullptr) throw Refusal("Baton's Trainers work only inside baton.fit");
  return *now;
}

std::vector<std::int64_t> shuffled_samples(std::int64_t size, std::uint64_t seed,
                                           std::int64_t epoch, std::int64_t first,
                                           std::int64_t count) {
  if (epoch < 0 || first < 0 || count < 1 || count > size - first)
    throw Error("an epoch's order was read past its end");
  const detail::Permutation order{size, seed, epoch};
  std::vector<std::int64_t> samples;
  samples.reserve(static_cast<std::size_t>(count));
  for (std::int64_t place = first; place < first + count; ++place) samples.push_back(order(place));
  return samples;
}

/// Each has the step that it comes before, and its number of batches.
nb::list loop_skips(std::int64_t steps, std::int64_t size, std::int64_t global_size) {
  const detail::Skips skips = running_session().shards().loop_skips(steps, size, global_size);
  nb::list all;
  for (const auto [first, end] : skips.ranges())
    all.append(nb::make_tuple(skips.steps_before(first), end - first));
  return all;
}

void adopt_keep_rules(std::optional<std::int64_t> keep, std::optional<std::int64_t> keep_last,
                      std::string metric, std::optional<Order> order) {
  if (keep.value_or(1) < 1 || keep_last.value_or(1) < 1)
    throw Refusal("a Trainer must keep at least one checkpoint");
  running_session().adopt_keep_rules(
      {.keep = keep, .metric = std::move(metric), .order = order, .keep_last = keep_last});
}

}  // namespace

void bind_trainers(nb::module_& module) {
  module.def("shuffled_samples", &shuffled_samples, "size"_a, "seed"_a, "epoch"_a, "first"_a,
             "count"_a);
  module.def("run_seed", [] { return running_session().context().seed; });
  module.def("expect_loop_steps", [] { running_session().shards().expect_loop_steps(); });
  module.def("set_loop_steps",
             [](std::int64_t steps) { running_session().shards().set_loop_steps(steps); });
  module.def("loop_skips", &loop_skips, "steps"_a, "size"_a, "global_size"_a);
  module.def("check_nothing_left", [] { running_session().check_nothing_left(); }, WithoutGil{});
  module.def("adopt_keep_rules", &adopt_keep_rules, "keep"_a.none(), "keep_last"_a.none(),
             "metric"_a, "order"_a.none(), WithoutGil{});
}

}  // namespace baton::python
