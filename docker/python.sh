#!/bin/sh
# The image's `python`. A symbolic link would not do: a venv is found from the path that was run.
read -r interpreter </opt/accelbench/interpreter
PATH="${interpreter%/*}:$PATH" exec "$interpreter" "$@"
