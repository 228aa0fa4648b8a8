#!/bin/bash
# Takes a Google Cloud project from empty to a Composer environment that has the shipped DAGs.
# Each step looks before it acts, so the script can be run again: after a failure, or to deploy.
set -euo pipefail

usage() {
  cat >&2 <<END
$1

usage: deploy/setup.sh PROJECT WHEEL

Needs gcloud, logged in as an owner of the project, and twine. Variables, with their defaults:
  REGION=us-central1
  NODE_ZONES=\$REGION-a,\$REGION-b,\$REGION-c    the cluster's zones, where GPUs are looked for
  TPU_REGIONS=us-central2,us-east5,us-west1   whose subnets get Private Google Access too
  BUCKET=\$PROJECT-accelbench
  CLUSTER=accelbench
  ENVIRONMENT=accelbench
  COMPOSER_IMAGE=composer-3-airflow-2
END
  exit 2
}

(($# == 2)) || usage "Give a project and a wheel."
readonly project=$1 wheel=$2
readonly region=${REGION:-us-central1}
readonly node_zones=${NODE_ZONES:-$region-a,$region-b,$region-c}
readonly tpu_regions=${TPU_REGIONS:-us-central2,us-east5,us-west1}
readonly bucket=${BUCKET:-$project-accelbench}
readonly cluster=${CLUSTER:-accelbench}
readonly environment=${ENVIRONMENT:-accelbench}
readonly composer_image=${COMPOSER_IMAGE:-composer-3-airflow-2}

[[ $project =~ ^[a-z][a-z0-9-]{4,28}[a-z0-9]$ ]] || usage "$project is not a project's id."
# These end up inside gcloud's own lists, which have separators of their own.
for name in "$region" "$bucket" "$cluster" "$environment" "$composer_image"; do
  [[ $name =~ ^[a-z0-9][a-z0-9._-]*$ ]] || usage "$name is not a name: use a-z, 0-9, '.', '_', '-'."
done
[[ -f $wheel && ${wheel##*/} =~ ^accelbench-([^-]+)-.*\.whl$ ]] ||
  usage "$wheel is not an accelbench wheel. Build one with: uv build --wheel"
readonly version=${BASH_REMATCH[1]}
for program in gcloud twine; do
  command -v "$program" >/dev/null || usage "$program is not installed."
done

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
readonly checkout
readonly airflow_account=accelbench-airflow@$project.iam.gserviceaccount.com
readonly machine_account=accelbench-machine@$project.iam.gserviceaccount.com
readonly images=accelbench packages=accelbench-python
readonly package_url=https://$region-python.pkg.dev/$project/$packages/

say() { echo "==> $*" >&2; }
cloud() { gcloud "$@" --project="$project" --quiet; }
exists() { cloud "$@" >/dev/null 2>&1; }
read_field() { cloud "${@:2}" --format="value($1)"; }
commas() { paste -sd, -; }

# The names of one kind in the list that `accelbench doctor` checks.
needs() {
  awk -v kind="$1" '$1 == kind { print $3 }' "$checkout/src/accelbench_provider/doctor/needs.txt" |
    LC_ALL=C sort -u
}

# A new API, account or role takes up to a minute or two to be seen everywhere.
patiently() {
  for _ in 1 2 3 4 5 6; do
    "$@" && return
    sleep 20
  done
  "$@"
}

# grant ACCOUNT ROLE GROUP... : adding a binding that is there changes nothing.
grant() { patiently cloud "${@:3}" --member="serviceAccount:$1" --role="$2" >/dev/null; }
on_project() { grant "$1" "$2" projects add-iam-policy-binding "$project" --condition=None; }
on_bucket() { grant "$1" "$2" storage buckets add-iam-policy-binding "gs://$bucket"; }
on_repository() {
  grant "$1" "$2" artifacts repositories add-iam-policy-binding "$3" --location="$region"
}
may_act_as() { grant "$1" roles/iam.serviceAccountUser iam service-accounts add-iam-policy-binding "$2"; }

enable_apis() {
  local api apis=()
  while read -r api; do apis+=("$api"); done < <(needs api)
  cloud services enable "${apis[@]}"
  cloud beta services identity create --service=tpu.googleapis.com >/dev/null
}

make_storage() {
  exists storage buckets describe "gs://$bucket" ||
    cloud storage buckets create "gs://$bucket" --location="$region" \
      --uniform-bucket-level-access --public-access-prevention
  make_repository "$images" docker
  make_repository "$packages" python
}

make_repository() {
  exists artifacts repositories describe "$1" --location="$region" ||
    cloud artifacts repositories create "$1" --location="$region" --repository-format="$2"
}

# make_role ID KIND
make_role() {
  local wanted held
  wanted=$(needs "$2" | commas)
  if held=$(read_field includedPermissions iam roles describe "$1" 2>/dev/null); then
    [[ $(tr ';' '\n' <<<"$held" | LC_ALL=C sort | commas) == "$wanted" ]] ||
      cloud iam roles update "$1" --permissions="$wanted" >/dev/null
  else
    cloud iam roles create "$1" --title="accelbench $2" --stage=GA --permissions="$wanted" >/dev/null
  fi
}

grant_access() {
  local account build_account
  build_account=$(patiently read_field serviceAccountEmail builds get-default-service-account)
  build_account=${build_account##*/}
  for account in "$airflow_account" "$machine_account"; do
    exists iam service-accounts describe "$account" ||
      cloud iam service-accounts create "${account%@*}" --display-name="${account%@*}"
  done
  make_role accelbenchAirflow airflow
  make_role accelbenchMachine machine

  on_project "$airflow_account" roles/composer.worker
  on_project "$airflow_account" "projects/$project/roles/accelbenchAirflow"
  on_bucket "$airflow_account" roles/storage.objectUser
  on_repository "$airflow_account" roles/artifactregistry.reader "$images"
  on_repository "$airflow_account" roles/artifactregistry.reader "$packages"
  may_act_as "$airflow_account" "$machine_account"
  # Composer installs packages in a build that runs as the environment's own account.
  may_act_as "$airflow_account" "$airflow_account"

  on_project "$machine_account" "projects/$project/roles/accelbenchMachine"
  on_project "$machine_account" roles/container.defaultNodeServiceAccount
  on_bucket "$machine_account" roles/storage.objectUser
  on_repository "$machine_account" roles/artifactregistry.reader "$images"

  # Cloud Build's default is Compute Engine's, or in older projects one that Google owns.
  [[ $build_account == *@cloudbuild.gserviceaccount.com ]] ||
    may_act_as "$airflow_account" "$build_account"
  on_project "$build_account" roles/logging.logWriter
  on_bucket "$build_account" roles/storage.objectViewer
  on_repository "$build_account" roles/artifactregistry.writer "$images"
}

# A TPU that names no network uses `default`.
make_network() {
  local place places is_on
  exists compute networks describe default ||
    cloud compute networks create default --subnet-mode=auto
  # The workers of a slice talk to one another. This is the range of an automatic network.
  exists compute firewall-rules describe default-allow-internal ||
    cloud compute firewall-rules create default-allow-internal --network=default \
      --source-ranges=10.128.0.0/9 --allow=tcp,udp,icmp
  IFS=, read -ra places <<<"$region,$tpu_regions"
  for place in "${places[@]}"; do
    if ! is_on=$(read_field privateIpGoogleAccess compute networks subnets describe default \
      --region="$place" 2>/dev/null); then
      say "There is no subnet in $place. Google may have to open that region to the project."
    elif [[ $is_on != True ]]; then
      cloud compute networks subnets update default --region="$place" \
        --enable-private-ip-google-access
    fi
  done
}

# The small nodes run the cluster's own pods. Each run adds its GPU pool, and deletes it.
make_cluster() {
  exists container clusters describe "$cluster" --location="$region" ||
    cloud container clusters create "$cluster" --location="$region" \
      --node-locations="$node_zones" --num-nodes=1 --machine-type=e2-medium --disk-size=30 \
      --network=default --subnetwork=default --enable-ip-alias --enable-dns-access \
      --service-account="$machine_account" --release-channel=regular --workload-pool="$project.svc.id.goog"
}

composer() { cloud composer environments "$1" "$environment" --location="$region" "${@:2}"; }
composer_field() { composer describe --format="value(config.$1)"; }

# has_all FIELD KEY=VALUE... : Composer refuses an update that changes nothing.
has_all() {
  local held pair
  held=$(composer_field "softwareConfig.$1")
  for pair in "${@:2}"; do
    [[ ";$held;" == *";$pair;"* ]] || return 1
  done
}

make_environment() {
  local list settings=(
    "accelbench-project=$project"
    "accelbench-results=gs://$bucket/accelbench"
    "accelbench-image_repository=$region-docker.pkg.dev/$project/$images"
    "accelbench-cluster=$region/$cluster"
    "accelbench-machine_account=$machine_account"
  )
  list=$(printf '%s\n' "${settings[@]}" | commas)
  if ! composer describe >/dev/null 2>&1; then
    composer create --image-version="$composer_image" --service-account="$airflow_account" \
      --environment-size=small --triggerer-count=1 --triggerer-cpu=1 --triggerer-memory=2GB \
      --airflow-configs="$list"
  elif ! has_all airflowConfigOverrides "${settings[@]}"; then
    composer update --update-airflow-configs="$list"
  fi
}

# Triggers must be in an installed package, because the dags folder does not reach the triggerer.
install_package() {
  local dags wanted=("accelbench===$version") flags=(--update-pypi-package="accelbench==$version")
  if ! exists artifacts versions describe "$version" --package=accelbench \
    --repository="$packages" --location="$region"; then
    TWINE_USERNAME=oauth2accesstoken TWINE_PASSWORD=$(cloud auth print-access-token) \
      twine upload --non-interactive --repository-url "$package_url" -- "$wheel"
  fi
  # With cryptography 51, Airflow 2.11 crashes whenever a task is deferred.
  if [[ $(composer_field softwareConfig.imageVersion) == *-airflow-2* ]]; then
    wanted+=("cryptography=<51")
    flags+=(--update-pypi-package="cryptography<51")
  fi
  if ! has_all pypiPackages "${wanted[@]}"; then
    dags=$(composer_field dagGcsPrefix)
    printf '[global]\nextra-index-url = %ssimple/\n' "$package_url" |
      cloud storage cp - "${dags%/dags}/config/pip/pip.conf"
    composer update "${flags[@]}"
  fi
}

# Composer shows Airflow nothing beside its dags folder, so the fleets go inside it.
copy_dags() {
  local folder
  folder=$(composer_field dagGcsPrefix)/accelbench
  cloud storage rsync "$checkout/configs" "$folder/configs" --checksums-only
  cloud storage rsync "$checkout/dags" "$folder" --checksums-only
}

for step in enable_apis make_storage grant_access make_network make_cluster make_environment \
  install_package copy_dags; do
  say "${step//_/ }"
  "$step"
done
say "Done. Go on from \"First run\" in docs/composer.md, at $(composer_field airflowUri)"
