#pragma once

// What `baton` starts inherits its environment, and Slurm overwrites only the variables that apply
// to the new step or job. It takes the rest for options. These remove them from this process, so no
// other thread may run meanwhile.

#include <string>
#include <vector>

namespace baton::launch {

/// Before starting ranks from within a Slurm step, such as an interactive shell. The ranks then get
/// the whole job's resources. `ranks` is 0 for the step's own number. Outside a step it does
/// nothing.
void leave_enclosing_step(int ranks);

/// Before submitting a job, perhaps from within another. The variables in `kept` are the user's.
void forget_enclosing_job(const std::vector<std::string>& kept);

}  // namespace baton::launch
