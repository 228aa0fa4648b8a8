#!/bin/bash
# The first process of a machine for sshd, in namespaces of its own: sshd_machine.sh FOLDER
# Its users, its /run and its /var/tmp are not the real machine's.
set -euo pipefail
mount --bind "$1/passwd" /etc/passwd
mount -t tmpfs tmpfs /run
mkdir -m 755 /run/sshd
mount -t tmpfs -o size=1g,mode=1777 tmpfs /var/tmp
# On a cloud's machine, the firmware would promise credentials.
[[ ! -d /sys/class/dmi ]] || mount -t tmpfs tmpfs /sys/class/dmi
touch "$1/up"
# Reads until the test ends, however it does.
while read -r _; do :; done
