# What crossrig does on a device. The host sends this text, followed by one call.
#
# It must run on dash, bash, mksh and BusyBox's ash, with toybox, BusyBox or coreutils.
# The host sets $session, the folder that lasts as long as its link, and $mark, which
# separates our output from whatever a login prints.

# ssh and adb exit with 0, 1 or 255 for reasons of their own, so answers use other statuses.
DONE=100 REFUSED=101 ANSWER_NO=102 GONE=103

# Prints the mark on both streams, then waits until the host has seen both. Output that came
# sooner could fill one pipe while the host still waits for the mark on the other.
begin() {
  echo "$mark"
  echo "$mark" >&2
  read -r _ || exit $GONE
}

# Dropbear 2022.83 closes a new channel if another's command ends at that moment. It still starts
# the command, and if that prints anything, it drops the whole connection. So there a call first
# rings: it sends its mark through the session's own channel, and prints nothing until the host
# answers. The mark arrives after any such close, so an answer never reaches a closed channel.
ring() {
  { echo "$mark" 1<>"$session/bell"; } 2>/dev/null && read -r _ || exit $GONE
}

# hang_bell ID: under Dropbear, passes on the marks of calls that ring. Prints whether they must.
hang_bell() {
  if grep -qs dropbear "/proc/$PPID/cmdline" && mkfifo "$session/bell" 2>/dev/null; then
    exec 3<>"$session/bell"
    CROSSRIG_JOB=$1 sh -c 'while read -r mark; do echo "$mark"; done' <&3 2>/dev/null &
    exec 3<&-
    echo ring
  else
    echo
  fi
}

refuse() {
  [ $# = 0 ] || echo "$*" >&2
  exit $REFUSED
}

enter() {
  cd "$session" 2>/dev/null || exit $GONE
}

# Gives back the permissions of the folders in $1, and moves those with long paths up to $top.
lift() {
  [ -r "$1" ] && [ -w "$1" ] && [ -x "$1" ] || chmod u+rwx "$1"
  if [ ${#1} -gt $((${#top} + 200)) ]; then
    lifted=$((lifted + 1))
    mv "$1" "$top/$mark.$lifted"
    return
  fi
  for inner in "$1"/* "$1"/.[!.]* "$1"/..?*; do
    [ -L "$inner" ] || [ ! -d "$inner" ] || lift "$inner"
  done
}

# In a deep tree, BusyBox's rm runs out of path, and toybox's out of descriptors.
remove() {
  rm -rf "$1" 2>/dev/null && [ ! -e "$1" ] && return
  top=$1 lifted=0 visited=0
  lift "$top"
  while [ $visited -lt $lifted ]; do
    visited=$((visited + 1))
    [ ! -d "$top/$mark.$visited" ] || lift "$top/$mark.$visited"
  done
  rm -rf "$top"
}

# Kills the process groups named in the files $2..., then whatever left its group but still
# has a CROSSRIG_JOB that starts with $1.
reap() {
  job=$1
  shift
  for file; do
    read -r group <"$file" && kill -9 "-$group"
    rm -f "$file"
  done 2>/dev/null
  for _ in 1 2 3 4 5 6 7 8; do
    found=$(grep -l "CROSSRIG_JOB=$job" /proc/[0-9]*/environ 2>/dev/null)
    [ -n "$found" ] || break
    for file in $found; do
      file=${file#/proc/}
      kill -9 "${file%/*}" 2>/dev/null
    done
  done
}

# Whether the shell that keeps the session in the folder $1 still runs.
is_kept() {
  name=${1##*/}
  name=${name%.ending}
  grep -q "crossrig-${name#*-}" "/proc/${name%-*}/cmdline" 2>/dev/null
}

# Ends the session in the folder $1. With its folder renamed, nothing more can start in it.
end_session() {
  mv "$1" "$1.ending" 2>/dev/null || return 0
  reap "${1##*-}" "$1.ending"/jobs/*.pid
  [ ! -f "$1.ending/at-end" ] || sh "$1.ending/at-end" </dev/null >/dev/null 2>&1
  remove "$1.ending"
}

# keep FOLDER ID GRACE: holds a session while an empty line comes every GRACE seconds.
# The line "confirm" removes its file `unconfirmed`, and any other ends it.
keep() {
  begin
  trap '' HUP PIPE
  umask 077
  session=${1:-$HOME}/.crossrig/sessions/$$-$2
  # Twice, since a session that ends meanwhile removes the parents if they are empty.
  { mkdir -p "$session" 2>/dev/null || mkdir -p "$session"; } && cd "$session" || refuse
  mkdir jobs files || refuse
  session=$(pwd -P)
  home=${session%/*/*}
  cd /
  for old in "$home"/sessions/*-*; do
    if [ -d "$old" ] && ! is_kept "$old"; then
      case $old in
        *.ending) remove "$old" ;;
        *) end_session "$old" ;;
      esac
    fi
  done
  (
    while CROSSRIG_JOB=$2 sleep "$3"; do
      if ! rm "$session/beat"; then
        end_session "$session"
        kill -9 $$
        exit
      fi
    done
  ) </dev/null >/dev/null 2>&1 &
  watchdog=$!
  echo "$session"
  hang_bell "$2"
  while read -r word; do
    case $word in
      '') echo >"$session/beat" || [ -d "$session" ] || break ;;
      confirm) rm -f "$session/unconfirmed" ;;
      *) break ;;
    esac
  done 2>/dev/null
  # The watchdog may be ending the session at this moment.
  [ ! -d "$session" ] || kill -9 $watchdog
  end_session "$session"
  rmdir "$home/sessions" "$home" 2>/dev/null
  exit $DONE
}

# Runs the script $1 as any program is run, and prints how that seemed to end.
trial() {
  trial=${session##*-}.trial$$
  echo | (start "$trial" . sh -c "$1") >/dev/null 2>&1
  cat "jobs/$trial.end" 2>/dev/null || echo 0
  rm -f "jobs/$trial.end"
}

# Prints lines of KEY=VALUE, an empty line, and the start of an executable of the device's own.
probe() {
  begin
  enter
  echo "exit 0" >"try$$" && chmod 700 "try$$" || refuse
  "./try$$" 2>/dev/null || echo "noexec=1"
  rm -f "try$$"
  for tool in cat grep mv readlink sleep wc; do
    command -v $tool >/dev/null || echo "missing=$tool"
  done
  echo "exited=$(trial 'exit 7')"
  echo "killed=$(trial 'kill -9 $$')"
  echo "one=$(printf '\001\000' | od -An -tx2 2>/dev/null)"
  echo "machine=$(uname -m)"
  echo "kernel=$(uname -sr)"
  echo "memory=$(grep MemTotal /proc/meminfo)"
  for key in flags features isa cpu; do
    echo "cpuinfo-$key=$(grep -i -m 1 "^${key}[[:space:]]*:" /proc/cpuinfo 2>/dev/null)"
  done
  echo "vector-bytes=$(cat /proc/sys/abi/sve_default_vector_length 2>/dev/null)"
  ! grep -qi qemu /proc/cpuinfo /proc/device-tree/compatible 2>/dev/null || echo "qemu=1"
  [ ! -e /etc/crossrig-vm ] || echo "qemu=1"
  case $(readlink /proc/$$/exe) in
    */qemu-* | *-binfmt*) echo "qemu=1" ;; # A container for another CPU.
  esac
  if command -v getprop >/dev/null; then
    echo "android=$(getprop ro.build.version.release)"
    echo "abis=$(getprop ro.product.cpu.abilist)"
    [ "$(getprop ro.kernel.qemu)" != 1 ] || echo "qemu=1"
  fi
  echo
  head -c 20 /proc/self/exe 2>/dev/null || cat /proc/self/exe
  exit $DONE
}

# receive PATH SIZE: stores the input. Only the size tells that all went well: a link that
# drops looks like the input's end, and toybox can miss that the disk is full.
receive() {
  mkdir -p "${1%/*}" && cat >"part$$" && [ $(wc -c <"part$$") = "$2" ] &&
    mv "part$$" "$1" && return
  rm -f "part$$"
  refuse "could not store $2 bytes. Is the disk full?"
}

# add PATH MODE SIZE CACHED [EVICTED...]: PATH is a copy of CACHED, which comes from the input
# if it is missing. With CACHED empty, PATH comes straight from the input.
add() {
  begin
  enter
  path=$1 mode=$2 size=$3 cached=$4
  shift 4
  [ ! -d "$path" ] || refuse "${path#*/} is a folder"
  rm -f "$path" "$@"
  [ -f "$cached" ] || receive "${cached:-$path}" "$size"
  [ -z "$cached" ] || receive "$path" "$size" <"$cached"
  chmod "$mode" "$path" || refuse
  exit $DONE
}

# fetch FOLDER NAME: prints a line that starts with a regular file's permissions, as ls shows them,
# and then the file, unless a link leads out of the folder.
fetch() {
  begin
  enter
  path=$(readlink -f "$1/$2" && echo .) || exit $ANSWER_NO
  path=${path%??}
  case $path in
    "$session/$1"/*) [ -f "$path" ] && [ -r "$path" ] || exit $ANSWER_NO ;;
    *) exit $ANSWER_NO ;;
  esac
  listing=$(ls -ld "$path" 2>/dev/null)
  echo "${listing%% *}"
  cat "$path" || refuse
  exit $DONE
}

below() {
  if [ ! -r "$1" ] || [ ! -x "$1" ]; then printf 'u\000%s\000\000' "$1"; return; fi
  for inner in "$1"/* "$1"/.[!.]* "$1"/..?* ""; do
    [ -e "$inner" ] || [ -L "$inner" ] || continue
    break
  done
  [ -n "$inner" ] || printf 'd\000%s\000\000' "$1"
  for inner in "$1"/* "$1"/.[!.]* "$1"/..?*; do
    entry "$inner"
  done
}

entry() {
  if [ -L "$1" ]; then printf 'l\000%s\000' "$1"; readlink "$1"; printf '\000'
  elif [ -d "$1" ]; then below "$1"
  elif [ -f "$1" ]; then printf 'f\000%s\000\000' "$1"
  elif [ -e "$1" ]; then printf 's\000%s\000\000' "$1"
  fi
}

# entries FOLDER INNER: lists what INNER is, or has under it. Each entry has three words that end in
# NUL: f, l, d for an empty folder, s for special or u for unreadable; its name; a link's target.
entries() {
  begin
  enter
  cd "$1" 2>/dev/null || exit $DONE
  [ "$2" = . ] || [ "$(readlink -f "./$2" 2>/dev/null)" = "$session/$1/$2" ] || exit $DONE
  entry "./$2"
  exit $DONE
}

discard() {
  begin
  enter
  remove "$1" || refuse
  exit $DONE
}

# start JOB FOLDER [NAME=VALUE...] PROGRAM [ARGUMENT...]
start() {
  enter
  job=$1 record=$session/jobs/$1
  mkdir -p "$2" && cd "$2" || refuse
  shift 2
  ulimit -c 0
  # A setsid that forks hides how the program ends. That of toybox 0.8.3 and 0.8.4, in Android 11,
  # exits with 0 at once, and one that waits turns signals into statuses. Without a group of its
  # own, all that the program starts is still found by its CROSSRIG_JOB.
  sh -c 'exec setsid sh -c "[ \$\$ = $$ ] && exit 7"' </dev/null >/dev/null 2>&1
  if [ $? = 7 ]; then detach=setsid; else detach=; fi
  # $? is the same for exit(139) and SIGSEGV. But shells announce a death by signal, so what
  # this one says is kept apart from the program's own errors.
  {
    CROSSRIG_JOB=$job $detach sh -c '
      exec 2>&3 3>&-
      echo $$ >"$1" && echo "$2" && echo "$2" >&2 && read -r _ && shift 2 && exec env "$@"
    ' sh "$record.pid" "$mark" "$@" 3>&4 4>&-
    status=$?
  } 4>&2 2>"$record.said"
  signal=
  if [ $status -gt 128 ]; then
    signal=$(kill -l $((status - 128)) 2>/dev/null)
    # These two are never announced.
    [ -s "$record.said" ] || [ "$signal" = INT ] || [ "$signal" = PIPE ] || signal=
  fi
  reap "$job" "$record.pid"
  rm -f "$record.said"
  [ $status != 0 ] || exit $DONE
  { echo "$status $signal" >"$record.end"; } 2>/dev/null || exit $GONE
  exit $ANSWER_NO
}

ending() {
  begin
  enter
  cat "jobs/$1.end" && rm -f "jobs/$1.end" || refuse
  exit $DONE
}

# send JOB SIGNAL
send() {
  begin
  enter
  { read -r pid <"jobs/$1.pid" && kill -s "$2" "$pid"; } 2>/dev/null
  exit $DONE
}

stop() {
  begin
  enter
  reap "$1" "jobs/$1.pid"
  exit $DONE
}

# lock HOLDER: takes the device for this session, or prints who has it. Each session shows its
# claim before it looks for others', so two may both step back, but never both go on.
lock() {
  begin
  enter
  printf '%s\n' "$1" >lock || refuse
  for other in "${session%/*}"/*/lock; do
    if [ "$other" != "$session/lock" ] && is_kept "${other%/lock}"; then
      rm -f lock
      cat "$other" 2>/dev/null
      exit $ANSWER_NO
    fi
  done
  exit $DONE
}

unlock() {
  begin
  enter
  rm -f lock || refuse
  exit $DONE
}

# Runs a command in the session's folder. Unlike a job, what it starts may outlive the session.
run() {
  begin
  enter
  umask 077
  "$@" || refuse
  exit $DONE
}

exists() {
  begin
  [ -e "$1" ] || exit $ANSWER_NO
  exit $DONE
}

# Lists the device's own Pythons, then the images that it holds.
pythons() {
  begin
  for name in python3 python3.14 python3.13 python3.12 python3.11; do
    command -v $name
  done
  for image in "${session%/*/*}"/images/*; do
    [ ! -d "$image" ] || echo "$image"
  done
  exit $DONE
}

unpack() {
  begin
  enter
  mkdir "$1" && cd "$1" && tar -xof - || refuse
  exit $DONE
}

# Moves something that is complete out of the session's folder, to where it will last.
publish() {
  begin
  enter
  [ -e "$2" ] || { mkdir -p "${2%/*}" && mv "$1" "$2"; } || refuse
  exit $DONE
}

# Stops the agent, and removes all that deploying left.
uninstall() {
  begin
  home=${session%/*/*}
  [ ! -f "$home/agent/control" ] || sh "$home/agent/control" stop || refuse
  for name in agent bundles images; do
    remove "$home/$name" || refuse
  done
  exit $DONE
}
