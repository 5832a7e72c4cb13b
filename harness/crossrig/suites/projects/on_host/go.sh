# Stands for `go` while tests run. $go is the real one.
# Go's programs are static, so the preloaded library cannot send what they start to the emulator.
# A program that a test builds is therefore moved aside, and a script starts it.
[ "$1" = build ] && [ -n "$CROSSRIG_EMULATOR" ] && [ -n "$CROSSRIG_STARTED" ] || exec "$go" "$@"
made= before=
for word; do
  case $before/$word in
    -o/*) made=$word ;;
    */-o=*) made=${word#-o=} ;;
  esac
  before=$word
done
[ ! -f "$made" ] || rm -f -- "$made" # Go overwrites no script.
"$go" "$@" || exit
[ -f "$made" ] && [ -x "$made" ] || exit 0
mv -f -- "$made" "$made.elf"
printf '#!/bin/sh\nexec "$(readlink -f "$0").elf" "$@"\n' >"$made"
chmod +x -- "$made"
