#pragma once

#include <stdexcept>

namespace baton {

/// What Baton throws. One that leaves `train` fails the run with exit code 1.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An error that a restart will not cure: bad settings or data, or a checkpoint that does not fit
/// the program. One that leaves `train` ends the run with exit code 2. Programs may throw it too.
class Refusal : public Error {
 public:
  using Error::Error;
};

}  // namespace baton
