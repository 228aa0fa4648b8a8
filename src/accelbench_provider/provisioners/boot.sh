# shellcheck shell=bash
# Runs as root at every boot of a rented VM. Nobody sees its exit status, so it reports its own
# failures and ends its own machine. A cloud's script defines these functions, and calls main:
#
#   setting KEY          print one of the settings
#   prepare              set `worker`, and the array `run_options`
#   store NAME TEXT      write an object under this attempt's folder
#   explain PROBLEM      print the cause or the remedy of `denied` or `disk`
#   report_failure TEXT  tell Airflow of a failure without using the bucket
#   log_in HOST          log Docker in, if the registry is the cloud's own
#   end_machine          try once to delete this machine
#   on_stop              runs after the runner was told to stop
#   on_finish            wait until the machine is no longer needed
set -uo pipefail

readonly state="${ACCELBENCH_STATE:-/var/lib/accelbench}"
readonly log="$state/boot.log"
# The runner's exit statuses, and Docker's own.
readonly reported=3 docker_failed=125 killed=137 stopped=143
worker=0 run_options=() error=""

log_line() { echo "$(date -u +%FT%TZ) $*" | tee -a "$log"; }
now() { date +%s; }
is_full() { [[ ${1,,} == *"no space left on device"* ]]; }

# with_timeout SECONDS COMMAND: for a program that could hang on a network or a daemon.
with_timeout() {
  timeout --foreground --kill-after 10 "$@"
  local status=$?
  ((status != 124)) || echo "$2 $3 did not end within $1 s." >&2
  return "$status"
}

# Retries a command for as long as a new machine's grants and network may take to work. Its last
# error is kept in `error`, because a full disk could not hold a file.
retry() {
  local until
  until error=$("$@" 2>&1 >/dev/null); do
    echo "$error" >>"$log"
    # Count from the first failure: one pull of a large image can outlast the whole timeout.
    : "${until:=$(($(now) + retry_timeout))}"
    if is_full "$error" || (($(now) >= until)); then return 1; fi
    sleep "$pause"
  done
}

# Stores a marker, in the runner's own format.
store_marker() {
  store "$1" "$(python3 -c 'import json, sys, time
print(json.dumps({"format": 1, "time": time.time(), "detail": sys.argv[1]}))' "$2")"
}

# A delete can be refused, or leave the resource behind. This loop ends when the machine does.
delete_self() {
  log_line "Ending this machine: $1"
  while true; do
    end_machine 2>&1 | tee -a "$log" >/dev/null
    sleep "$((pause * 3))"
  done
}

fail() {
  local detail=$1 ending
  ending=$(tail -n 25 "$log" | tail -c 3000)
  if is_full "$error$(tail -n 3 "$log")" || (($(df -Pm "$state" | awk 'END {print $4}') < 10)); then
    detail+=" The disk is full. $(explain disk)"
  fi
  log_line "$detail"
  detail+=" The end of worker $worker's log:"$'\n'"$ending"
  if ! retry store_marker "markers/w$worker.$boot.failed.json" "$detail"; then
    report_failure "$detail"
    sleep "$retry_timeout"
  fi
  sleep "$hold"
  delete_self "it failed"
}

pull() { log_in "${image%%/*}" && with_timeout 3600 docker pull "$image"; }

measure() {
  # The cloud has given notice that it takes the machine back.
  [[ ! -e $state/leaving ]] || wait
  with_timeout 120 docker rm -f accelbench >/dev/null 2>&1
  docker run --rm --name accelbench --init --privileged --net=host --shm-size=16g \
    "${run_options[@]}" --ulimit memlock=-1 \
    "$image" "$plan" --attempt "$attempt" --worker "$worker" >>"$log" 2>&1
}

main() {
  mkdir -p "$state"
  deadline=$(setting deadline)
  retry_timeout=$(setting retry_timeout)
  pause=$((retry_timeout / 30 + 1))
  (
    while (($(now) < deadline)); do sleep "$pause"; done
    delete_self "it is out of time"
  ) &

  hold=$(setting hold)
  image=$(setting image)
  plan=$(setting plan)
  attempt=$(setting attempt)
  boot="script$(now)"
  prepare

  if [[ ! -e $state/finished ]]; then
    log_line "Worker $worker is up."
    # An upgrade would disturb the timings, and can restart Docker.
    systemctl stop apt-daily.timer apt-daily-upgrade.timer unattended-upgrades >/dev/null 2>&1
    retry store_marker "booted/w$worker.$boot.json" "" || fail "$(explain denied)"
    retry pull || fail "The image $image could not be pulled. The machine needs a way to its registry, and the right to read it."

    # After a reboot or a kill, the runner measures only what the store still lacks.
    for _ in 1 2 3; do
      measure
      status=$?
      ((status == killed || status == docker_failed)) || break
      # If the machine is going down, it does so now, and is replaced rather than failed.
      sleep "$((pause * 2))"
    done
    case $status in
      0) touch "$state/finished" ;;
      "$reported") delete_self "its runner failed" ;;
      "$stopped") on_stop ;;
      *) fail "The runner's container exited with status $status." ;;
    esac
  fi

  on_finish
  delete_self "its work is done"
}
