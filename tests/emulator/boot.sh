#!/bin/bash
# The start of every startup script in these tests.
meta() { curl -fsS -H 'Metadata-Flavor: Google' "http://$GCE_METADATA_HOST/computeMetadata/v1/$1" "${@:2}"; }
token() { meta instance/service-accounts/default/token | cut -d'"' -f4; }
login() { token | docker login -u oauth2accesstoken --password-stdin https://us-docker.pkg.dev >/dev/null; }
upload() {
  curl -fsS -o /dev/null --data-binary @- \
    "$STORAGE_EMULATOR_HOST/upload/storage/v1/b/b/o?uploadType=media&name=$1"
}
IMAGE=$(meta instance/attributes/image)
WORKER=$(meta instance/attributes/agent-worker-number)
OUT=$(meta instance/attributes/out)
export IMAGE WORKER OUT
