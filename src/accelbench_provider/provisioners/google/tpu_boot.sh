#!/bin/bash
# A TPU VM's startup script. It runs as root on every worker, at every boot, and its exit status
# reaches nobody: so it reports its own failures, and it deletes the queued resource itself.
# Everything that varies comes from instance metadata.
set -uo pipefail

readonly metadata="http://${GCE_METADATA_HOST:-metadata.google.internal}/computeMetadata/v1"
readonly storage="${STORAGE_EMULATOR_HOST:-https://storage.googleapis.com}"
readonly tpu="${ACCELBENCH_TPU_ENDPOINT:-https://tpu.googleapis.com}"
readonly state="${ACCELBENCH_STATE:-/var/lib/accelbench}"
readonly log="$state/boot.log"
# The runner's exit statuses, and Docker's own.
readonly reported=3 docker_failed=125 killed=137 stopped=143

say() { echo "$(date -u +%FT%TZ) $*" | tee -a "$log"; }
now() { date +%s; }

ask() {
  curl -sSf --max-time 20 --retry 8 --retry-connrefused -H 'Metadata-Flavor: Google' \
    "$metadata/instance/$1"
}
token() {
  ask service-accounts/default/token |
    python3 -c 'import json, sys; print(json.load(sys.stdin)["access_token"])'
}
quoted() { python3 -c 'import sys, urllib.parse as u; print(u.quote(sys.argv[1], safe=""))' "$1"; }

# Calls a Google API, and prints its answer. The token goes by a pipe, so that ps does not show it.
call() {
  local answer
  answer=$(curl -sS --max-time 60 --write-out '\n%{http_code}' \
    -H @<(printf 'Authorization: Bearer %s\n' "$(token)") "$@") || return
  if [[ ${answer##*$'\n'} != 2* ]]; then
    echo "${answer%$'\n'*}" >&2
    return 1
  fi
  echo "${answer%$'\n'*}"
}

# Repeats a command for as long as a new machine's grants and network may take to work.
patiently() {
  local until
  until "$@" >/dev/null 2>"$state/error"; do
    cat "$state/error" >>"$log"
    # From the first failure: a large image can take longer than that to fail at all.
    : "${until:=$(($(now) + patience))}"
    (($(now) < until)) || return 1
    sleep "$pause"
  done
}

# Stores a marker, in the runner's own format, under this attempt's folder.
mark() {
  python3 -c 'import json, sys, time
print(json.dumps({"format": 1, "time": time.time(), "detail": sys.argv[1]}))' "$2" >"$state/marker"
  call -H 'Content-Type: application/json' --data-binary "@$state/marker" \
    "$storage/upload/storage/v1/b/$bucket/o?uploadType=media&name=$(quoted "$folder/$1")"
}

# A delete can be refused, or leave the resource behind. This loop ends when the machine does.
delete_self() {
  say "Deleting $resource: $1"
  while true; do
    call -X DELETE "$tpu/v2/$resource?force=true" >>"$log" 2>&1
    sleep "$((pause * 3))"
  done
}

fail() {
  say "$1"
  local detail
  detail="$1 The end of worker $worker's log:"$'\n'"$(tail -n 25 "$log" | tail -c 3000)"
  if ! patiently mark "markers/w$worker.$boot.failed.json" "$detail"; then
    # With the bucket out of reach, a guest attribute is the only way left to say why.
    curl -sS --max-time 20 -X PUT -H 'Metadata-Flavor: Google' --data-binary "$detail" \
      "$metadata/instance/guest-attributes/accelbench/failure" >>"$log" 2>&1
    sleep "$patience"
  fi
  sleep "$hold"
  delete_self "it failed"
}

pull() {
  # The machine's token is for Google's registries alone.
  case ${image%%/*} in
    *.pkg.dev | gcr.io | *.gcr.io)
      token | docker login -u oauth2accesstoken --password-stdin "${image%%/*}" || return
      ;;
  esac
  docker pull "$image"
}

measure() {
  # Where a command's hosts meet. Each worker's entry has its address in the third field.
  local first
  first=$(ask attributes/worker-network-endpoints | cut -d, -f1 | cut -d: -f3)
  docker rm -f accelbench >/dev/null 2>&1
  docker run --rm --name accelbench --init --privileged --net=host --shm-size=16g \
    --env "ACCELBENCH_FIRST_HOST=$first" \
    --ulimit memlock=-1 "$image" "$plan" --attempt "$attempt" --worker "$worker" >>"$log" 2>&1
}

# Prints the workers that have finished, from every page of the listing.
finished_workers() {
  local url page next=""
  url="$storage/storage/v1/b/$bucket/o?prefix=$(quoted "$folder/exited/")"
  while page=$(call "$url${next:+&pageToken=$(quoted "$next")}"); do
    grep -oE 'exited/w[0-9]+\.' <<<"$page"
    next=$(python3 -c 'import json, sys; print(json.load(sys.stdin).get("nextPageToken", ""))' <<<"$page")
    [[ -n $next ]] || break
  done
}

mkdir -p "$state"
resource=$(ask attributes/accelbench-resource)
deadline=$(ask attributes/accelbench-deadline)
patience=$(ask attributes/accelbench-patience)
pause=$((patience / 30 + 1))
(
  while (($(now) < deadline)); do sleep "$pause"; done
  delete_self "it is out of time"
) &

hold=$(ask attributes/accelbench-hold)
image=$(ask attributes/accelbench-image)
plan=$(ask attributes/accelbench-plan)
bucket=$(ask attributes/accelbench-bucket)
folder=$(ask attributes/accelbench-folder)
attempt=$(ask attributes/accelbench-attempt)
workers=$(ask attributes/accelbench-workers)
worker=$(ask attributes/agent-worker-number)
boot="script$(now)"

if [[ ! -e $state/finished ]]; then
  say "Worker $worker of $workers is up."
  # An upgrade would disturb the timings, and can restart Docker.
  systemctl stop apt-daily.timer apt-daily-upgrade.timer unattended-upgrades >/dev/null 2>&1
  patiently mark "booted/w$worker.$boot.json" "" ||
    fail "The machine's service account, $(ask service-accounts/default/email), cannot write to gs://$bucket."
  patiently pull || fail "The image $image could not be pulled."

  # After a reboot or a kill, the runner goes on from what the store lacks.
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
    # Either the machine is going down, or Airflow is deleting it. The deadline still holds.
    "$stopped") wait ;;
    *) fail "The runner's container exited with status $status." ;;
  esac
fi

until mark "exited/w$worker.$boot.json" "" >>"$log" 2>&1; do sleep "$pause"; done
until (($(finished_workers 2>>"$log" | sort -u | wc -l) >= workers)); do sleep "$pause"; done
delete_self "every worker is done"
