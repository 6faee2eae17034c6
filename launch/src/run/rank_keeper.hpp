#pragma once

namespace baton::launch {

/// A bash script that runs its arguments as a rank, where a scheduler signals the ranks itself. It
/// stays, so that a script around the program does not cost the last save:
///
/// - Slurm's `proctrack/cgroup` signals only the process that it started. The keeper passes the
///   signal on to its descendants that are in `fit`, or to its child if none is.
/// - Its other plug-ins, and PBS, signal every process. The script dies, and the job would end with
///   it. The keeper waits for the program that is left.
///
/// Ignoring SIGTERM would be simpler, but the program's own children would inherit that. A variable
/// marks the descendants, even orphans. Those in `fit` catch SIGUSR1 (0x200), which others ignore.
/// bash can lose the exit code of a child that dies just as a trap is due, and then gives -1.
inline constexpr const char* kRankKeeper = R"sh(
export _BATON_KEEPER=$$
signals=
relay() {
  ranks= signals+=$1
  for file in $(grep -lszx "_BATON_KEEPER=$$" /proc/[0-9]*/environ); do
    grep -qs '^SigCgt:.*[2367abef]..$' "${file%environ}status" && ranks+=" ${file//[!0-9]/}"
  done
  kill "-$1" ${ranks:-$child}
}
trap '' USR1 USR2
(trap - INT QUIT; exec "$@") <&0 &
child=$!
exec 2>/dev/null
for name in TERM INT USR1 USR2; do trap "relay $name" $name; done

while kill -0 $child; do wait $child; done
wait $child
code=$?
child=
if [[ $code == 143 || $signals == *TERM* && $code != [012] && $code != 75 ]]; then
  relay TERM
  for rank in $ranks; do while grep -qs = /proc/$rank/environ; do sleep 0.1; done; done
fi
exit $code
)sh";

}  // namespace baton::launch
