#include <baton/fit.hpp>

#include "core/log.hpp"
#include "job.hpp"
#include "launch_check.hpp"

namespace baton {

Result fit(const RunConfig& config, const std::function<void()>& train) {
  if (const auto refusal = detail::refusal_before_mpi()) {
    detail::log_message(detail::LogLevel::error, *refusal);
    return {.status = Status::refused, .error = *refusal};
  }
  return detail::Job{config}.run(train);
}

}  // namespace baton
