#!/bin/bash
# What `make test-cgroup2` runs inside the VM. Every part runs, even after one has failed.
set -uo pipefail
cd /src
failed=0

# A skip is a failure under CI=true.
tests_as() {
    local user=$1
    shift
    docker info --format "=== As $user: Docker {{.ServerVersion}}, cgroup v{{.CgroupVersion}}, \
{{.CgroupDriver}} driver, {{.Driver}} storage, Linux {{.KernelVersion}}"
    runuser -u "$user" -- env CI=true /opt/fairshare/bin/pytest -p no:cacheprovider -v --no-header --tb=short \
        --timeout=600 -m 'not soak' "$@" || failed=1
}

tests_as root tests/agent/test_accounting.py tests/cgroup2
tests_as tester tests/agent/test_accounting.py tests/cgroup2/test_systemd.py

# This engine keeps each parent of a user who is not root, and cannot tell a built image from a pulled one.
echo '{"exec-opts": ["native.cgroupdriver=cgroupfs"], "features": {"containerd-snapshotter": true}}' \
    > /etc/docker/daemon.json
systemctl restart docker || failed=1
tests_as tester tests/agent/test_accounting.py tests/agent/test_pulls.py -k 'not forty'

exit $failed
