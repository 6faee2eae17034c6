// Stands for an evaluation beside a run. Its arguments are key=value:
//
//   trial=PATH                          its folder or address
//   iteration=N attempt=A key=K value=X adds that score. The attempt is 1 unless given
//   send=1                              brings the trial's trackers up to date

#include "support/options.hpp"
#include "trackers/tracking.hpp"
#include "trial/scores.hpp"

int main(int argc, char** argv) {
  const baton::testing::Options options{argc, argv};
  if (options.has("iteration")) {
    baton::detail::write_score(options.text("trial"), options.whole("iteration"),
                               static_cast<int>(options.whole("attempt", 1)),
                               {{options.text("key"), options.real("value", 0)}});
  }
  if (options.has("send")) baton::detail::send_scores(options.text("trial"));
}
