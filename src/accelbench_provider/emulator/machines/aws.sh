#!/bin/sh
# Installed as `aws` on an emulated instance.
exec "${EMULATOR_PYTHON:?}" -I "${EMULATOR_AWS_CLIENT:?}" "$@"
