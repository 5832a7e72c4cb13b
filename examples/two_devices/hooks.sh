# Runs on the agent's machine, round each lease of the board. A real lab would flash it here.
set -e
case $1 in
  install) ssh board 'mkdir counter-service && echo 1000 >counter-service/start' ;;
  wipe) ssh board 'rm -rf counter-service' ;;
esac
