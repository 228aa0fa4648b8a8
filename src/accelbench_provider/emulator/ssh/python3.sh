#!/bin/sh
# Installed as `python3` on an emulated host. A link would lose the virtual environment.
exec "${EMULATOR_PYTHON:?}" "$@"
