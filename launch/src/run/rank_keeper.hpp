#pragma once

namespace baton::launch {

/// A bash script that runs its arguments as a rank, and stays, for two reasons.
///
/// A launcher kills the other ranks as soon as one has failed, which would cut their rescue short.
/// So if the rank dies inside `fit`, the keeper tells `baton run` and lingers until that ends the
/// launcher. KeeperAlert is how it knows.
///
/// And where a scheduler signals the ranks itself, a script around the program must not cost the
/// last save:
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
exec 200<> <(:)
(trap - INT QUIT; exec "$@") <&0 200<&- &
child=$!
exec 201>&2 2>/dev/null
for name in TERM INT USR1 USR2; do trap "relay $name" $name; done

while kill -0 $child; do wait $child; done
wait $child
code=$?
child=
if [[ $code == 143 || $signals == *TERM* && $code != [012] && $code != 75 ]]; then
  relay TERM
  for rank in $ranks; do while grep -qs = /proc/$rank/environ; do sleep 0.1; done; done
fi
if ((code != 0)) && read -t 0 -u 200; then
  rank=${OMPI_COMM_WORLD_RANK:-${PMI_RANK:-$SLURM_PROCID}}
  read host </proc/sys/kernel/hostname # Slurm copies HOSTNAME from the first node.
  ((code > 128)) && echo "rank $rank on $host was killed by SIG$(kill -l $code)" >&201
  ((code == 69)) || echo "[baton run $BATON_SUPERVISOR] died $code" >&201
  trap "exit $code" TERM
  for _ in {1..90}; do [[ -d /proc/$PPID ]] && read -t 1 -u 200; done # No line will come.
fi
exit $code
)sh";

}  // namespace baton::launch
