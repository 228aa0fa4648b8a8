#!/bin/bash
# An EC2 instance's boot script. cloud-init writes it, and a file for each setting, from user data.
# The instance is launched to terminate when it shuts down, so ending it takes no permission.
# shellcheck source-path=SCRIPTDIR
source ../boot.sh

readonly metadata="${AWS_EC2_METADATA_SERVICE_ENDPOINT:-http://169.254.169.254}"
readonly console="${ACCELBENCH_CONSOLE:-/dev/console}"
PATH+=:/usr/local/bin:/snap/bin

setting() { cat "$state/settings/$1"; }

# IMDSv2. The token goes by a pipe, so that ps does not show it.
get_metadata() {
  local token
  token=$(curl -sf --max-time 2 --noproxy '*' -X PUT \
    -H 'X-aws-ec2-metadata-token-ttl-seconds: 60' "${metadata%/}/latest/api/token") || return
  curl -sf --max-time 2 --noproxy '*' -H @<(printf 'X-aws-ec2-metadata-token: %s\n' "$token") \
    "${metadata%/}/latest/meta-data/$1"
}

# EC2 gives two minutes' notice. Stopping the runner then lets it store its log, and record that no
# model caused the stop.
watch_spot_notice() {
  local notice
  until notice=$(get_metadata spot/instance-action); do sleep "$((pause < 5 ? pause : 5))"; done
  touch "$state/leaving"
  log_line "EC2 takes this spot instance back: $notice"
  with_timeout 120 docker stop --time 60 accelbench >/dev/null 2>&1
}

prepare() {
  # systemd keeps the same deadline, in case this script is killed.
  shutdown -h "+$(((deadline > $(now) ? deadline - $(now) : 0) / 60 + 1))" >/dev/null 2>&1
  bucket=$(setting bucket)
  folder=$(setting folder)
  AWS_DEFAULT_REGION=$(setting region)
  export AWS_DEFAULT_REGION
  run_options=(--gpus all --env AWS_DEFAULT_REGION)
  if [[ $(setting capacity) == spot ]]; then watch_spot_notice & fi
  local program
  for program in aws docker; do
    command -v "$program" >/dev/null ||
      fail "The AMI has no $program. Leave \`ami\` out, or name one that has it."
  done
}

store() { printf '%s' "$2" | with_timeout 120 aws s3 cp - "s3://$bucket/$folder/$1"; }

explain() {
  case $1 in
    denied) echo "The instance profile $(setting profile) cannot write to s3://$bucket. Allow its role s3:PutObject there, and see that the subnet reaches S3." ;;
    disk) echo "It has $(setting disk) GB: raise disk_size." ;;
  esac
}

# One line of base64, because the kernel writes to the console too.
report_failure() { echo "accelbench-failure $(printf '%s' "$1" | base64 -w 0) end" >>"$console"; }

log_in() {
  # The instance's credentials are for ECR alone.
  if [[ $1 =~ ^[0-9]{12}\.dkr\.ecr(-fips)?\.([a-z0-9-]+)\.amazonaws\.com(\.cn)?$ ]]; then
    with_timeout 120 aws ecr get-login-password --region "${BASH_REMATCH[2]}" |
      with_timeout 120 docker login -u AWS --password-stdin "$1"
  fi
}

end_machine() { shutdown -h now || poweroff -f; }

# This is a last resort: a reboot, an interruption or Airflow normally ends the machine first.
on_stop() {
  [[ ! -e $state/leaving ]] || wait
  sleep "$((hold + retry_timeout))"
  delete_self "its runner was stopped"
}

on_finish() { :; }

main
