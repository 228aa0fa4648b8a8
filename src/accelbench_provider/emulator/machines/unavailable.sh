#!/bin/sh
# Installed in place of the commands that would act on the host, or on a real cloud.
echo "${0##*/}: not available on an emulated machine" >&2
exit 1
