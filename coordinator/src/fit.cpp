#include <baton/fit.hpp>

#include "job.hpp"

namespace baton {

Result fit(const RunConfig& config, const std::function<void()>& train) {
  return detail::Job{config}.run(train);
}

}  // namespace baton
