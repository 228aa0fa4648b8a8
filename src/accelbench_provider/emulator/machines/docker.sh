#!/bin/sh
# Installed as `docker` on an emulated worker.
exec "${EMULATOR_PYTHON:?}" -I -S "${EMULATOR_DOCKER_CLIENT:?}" "${EMULATOR_DOCKER_DAEMON:?}" "$@"
