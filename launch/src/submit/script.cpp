#include <fmt/core.h>

#include "coordinator/supervisor_protocol.hpp"
#include "core/shell.hpp"
#include "recorded_command.hpp"
#include "submit/scheduler.hpp"

namespace baton::launch {
namespace {

constexpr const char* kFunctions = R"sh(
trap '' USR1 USR2 # Until there is a run to pass them on to.
say() { echo "baton: $1" >&2; }
leave() { say "$2"; exit "$1"; }
)sh";

constexpr const char* kMargin = R"sh(
# The run stops itself this long before the limit.
margin=$((limit / 20 < 2 ? 2 : limit / 20 > 120 ? 120 : limit / 20))
seconds=$((limit - SECONDS > margin ? limit - SECONDS - margin : 1))

)sh";

constexpr const char* kWait = R"sh(
run=$!

signals=
trap 'signals+=" TERM"; kill -TERM "$run" 2>/dev/null' TERM HUP
trap 'signals+=" INT"; kill -INT "$run" 2>/dev/null' INT
trap 'signals+=" USR1"; kill -USR1 "$run" 2>/dev/null' USR1
trap 'signals+=" USR2"; kill -USR2 "$run" 2>/dev/null' USR2

# A program that has not saved by then is ended while there is time to requeue. The second pause
# lets it save if the job was suspended during the first.
(
  trap '' HUP INT USR1 USR2
  trap 'kill %% 2>/dev/null; exit' TERM
  for pause in "$seconds" "$((margin / 2))"; do sleep "$pause" & wait; done
  say "the time is up, and the program has not stopped: ending it"
  kill -QUIT "$run"
) &
timer=$!

while kill -0 "$run" 2>/dev/null; do wait "$run"; done # A signal interrupts the wait.
wait "$run"
code=$?
kill "$timer" 2>/dev/null

case $code in
  75 | 77) ;;
  76) leave 75 "stopped by \"baton stop\", so not requeued" ;;
  *) exit "$code" ;;
esac
require_progress() {
  ((code == 75)) ||
    leave 1 "not requeued, since this job saved no checkpoint. It may need more --time."
}
)sh";

std::vector<std::string> run_flags(const Scheduler& scheduler, const Request& request,
                                   const Work& work) {
  const RunOptions& options = work.options;
  std::vector<std::string> flags;
  const auto add = [&flags](std::string_view flag, const std::string& value) {
    if (!value.empty()) flags.push_back(fmt::format("{}={}", flag, detail::shell_word(value)));
  };
  if (options.max_restarts) add("--max-restarts", std::to_string(*options.max_restarts));
  if (options.standby) flags.emplace_back("--standby");
  if (options.min_ranks > 0) add("--min-ranks", std::to_string(options.min_ranks));
  add("--config", options.config_file);
  for (const std::string& setting : options.settings) {
    if (!request.array || !setting.starts_with("trial=")) add("--set", setting);
  }
  if (request.array && !work.trial.empty()) {
    flags.push_back(fmt::format(R"(--trial={}-"${}")", detail::shell_word(work.trial),
                                scheduler.index_variable));
  }
  for (const std::string& variable : options.variables) add("--env", variable);
  add("--launcher", options.launcher);
  for (const std::string& word : options.launcher_flags) add("--launcher-flag", word);
  return flags;
}

std::string run_command(const Work& work, const std::vector<std::string>& flags) {
  std::string text = fmt::format(
      R"({} run -n {} --time-limit="$seconds" --stopped-exit-code=76 --unsaved-exit-code=77)",
      detail::shell_word(work.baton.native()), work.options.ranks);
  for (const std::string& flag : flags) text += " \\\n  " + flag;
  text += " \\\n  --";
  for (const std::string& word : work.program) text += " " + detail::shell_word(word);
  return text;
}

}  // namespace

std::string job_script(const Scheduler& scheduler, const Request& request, const Work& work) {
  const ScriptParts parts = scheduler.parts(request);
  std::string script = "#!/bin/bash\n";
  for (const auto* lines : {&parts.directives, &request.directives}) {
    for (const std::string& line : *lines) script += fmt::format("{} {}\n", scheduler.prefix, line);
  }
  script += kFunctions;
  script += fmt::format("\ncd {} || exit 2\nlimit={}\n", detail::shell_word(work.folder.native()),
                        request.time.count());
  script += fmt::format("export {}={}\n", detail::kCommandVariable,
                        detail::shell_word(recorded_command()));

  std::vector<std::string> flags = run_flags(scheduler, request, work);
  flags.insert(flags.end(), parts.run_flags.begin(), parts.run_flags.end());
  return script + parts.set_up + kMargin + run_command(work, flags) + " &" + kWait + parts.requeue;
}

}  // namespace baton::launch
