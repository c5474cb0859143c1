# shellcheck shell=sh
# Runs on a host and leads to its agent. It is the only text that a shell there ever sees, and $1 is
# "sudo -n" or nothing. The controller joins its lines with spaces and leaves the comments out, so
# that it passes through any login shell.
PATH=$PATH:/usr/local/bin:/usr/local/sbin:/usr/sbin:/sbin;
agent=$(command -v landfall-agent);
state=absent;
if [ -n "$agent" ]; then state=installed; fi;
if [ -n "$agent" ] && [ -S /run/landfall-agent.sock ]; then state=serving; fi;
echo; echo "landfall-host $state $(uname -m) ${SSH_CONNECTION:-}";
read -r size words || exit;
if [ "$size" -gt 0 ]; then
  clean() { rm -rf "$folder"; };
  trap clean EXIT;
  trap exit HUP INT PIPE TERM;
  # Some of these may be mounted noexec.
  for parent in /var/tmp /tmp "$HOME"; do
    folder=$(mktemp -d "$parent/landfall-agent.XXXXXX") || continue;
    agent=$folder/landfall-agent;
    : >"$agent" && chmod 700 "$agent" && [ -x "$agent" ] && break;
    clean;
  done;
  head -c "$size" >"$agent" || exit;
fi;
echo landfall-ready;
# shellcheck disable=SC2086 # Both hold several words, and neither comes from a plan.
$1 "$agent" $words
