#!/bin/sh
# Installed as `shutdown` on an emulated instance.
exec curl -sSf --noproxy '*' --data-binary "$*" "${AWS_EC2_METADATA_SERVICE_ENDPOINT:?}/emulator/shutdown"
