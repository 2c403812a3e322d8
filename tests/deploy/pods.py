"""Runs the manifests' pods as Docker containers, as far as a kubelet's work can be imitated."""

import os
import secrets
import subprocess

import httpx
import yaml

from tests.deploy.commands import REPOSITORY, docker, inspect, run, tool
from tests.support.waiting import wait_until

_START_SECONDS = 300

# Less than `--privileged`, which cannot start on a host that lacks SYS_RESOURCE, as some CI machines do.
NEARLY_PRIVILEGED = [
    "--cap-add=ALL",
    "--cap-drop=SYS_RESOURCE",
    "--cgroupns=host",
    *(f"--security-opt={name}=unconfined" for name in ("apparmor", "seccomp", "systempaths")),
    "--entrypoint=sh",
]
WRITABLE_CGROUPS = """
    for folder in $(findmnt -nl -t cgroup,cgroup2 -o TARGET); do mount -o remount,bind,rw $folder; done
    exec "$@"
"""


def render(folder=REPOSITORY / "deploy/k8s/example"):
    return list(yaml.safe_load_all(run(tool("kubectl"), "kustomize", folder)))


def find(manifests, kind, name):
    [found] = (one for one in manifests if (one["kind"], one["metadata"]["name"]) == (kind, name))
    return found


class Node:
    """`images` maps the manifests' repositories to ours, and `values` holds each ConfigMap's or Secret's."""

    def __init__(self, folder, images, values):
        self.folder, self.images, self.values = folder, images, values
        self.network = f"fairshare-test-{secrets.token_hex(4)}"
        self._containers = []

    def __enter__(self):
        docker("network", "create", "--internal", self.network)
        return self

    def __exit__(self, *_):
        for container in reversed(self._containers):
            log = subprocess.run(["docker", "logs", "--tail=30", container], capture_output=True, text=True)
            print(f"--- {container}\n{log.stdout}{log.stderr}")
            docker("rm", "--force", "--volumes", container)
        docker("network", "rm", self.network)

    def run(self, name, *arguments):
        self._containers.append(name := f"{self.network}-{name}-{len(self._containers)}")
        docker("run", "--detach", "--pull=never", f"--name={name}", *arguments)
        return name

    def host(self, name, *arguments):
        """A container that others find by this name."""
        return self.run(name, f"--network={self.network}", f"--network-alias={name}", *arguments)


class Pod:
    def __init__(self, node, workload):
        self._node, self.spec = node, workload["spec"]["template"]["spec"]
        self.name = f"{workload['metadata']['name']}-{secrets.token_hex(3)}"
        self._sandbox = node.host(workload["metadata"]["name"], node.images["fairshare"], "sleep", "infinity")
        self.address = inspect(self._sandbox)["NetworkSettings"]["Networks"][node.network]["IPAddress"]
        self._volumes = {volume["name"]: self._volume(volume) for volume in self.spec.get("volumes", ())}
        self._specs = {
            one["name"]: one for one in (*self.spec.get("initContainers", ()), *self.spec["containers"])
        }
        self.containers = {}
        for name in self._specs:
            self.start(name)

    def start(self, name):
        """As after a crash, it is a new container."""
        spec = self._specs[name]
        image = self._node.images[spec["image"].rpartition("/")[2].partition(":")[0]]
        options = [f"--network=container:{self._sandbox}", *self._limits(spec), *self._security(spec)]
        options += [f"--env={name}={value}" for name, value in self._environment(spec).items()]
        for mount in spec.get("volumeMounts", ()):
            mode = "ro" if mount.get("readOnly") else "rw"
            options.append(f"--volume={self._volumes[mount['name']]}:{mount['mountPath']}:{mode}")
        command = [image, *spec.get("args", ())]
        if spec["securityContext"].get("privileged"):
            entrypoint = inspect(image)["Config"]["Entrypoint"]
            command = [*NEARLY_PRIVILEGED, image, "-ec", WRITABLE_CGROUPS, "sh", *entrypoint, *command[1:]]
        self.containers[name] = self._node.run(name, *options, *command)
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            if probe in spec:
                wait_until(lambda probe=probe: self._passes(name, spec[probe]), _START_SECONDS)

    def terminate(self):
        """Returns the exit codes. Sidecars are stopped last, in the opposite order."""
        names = list(reversed(self.containers))
        for name in names:
            docker("stop", "-t", self.spec.get("terminationGracePeriodSeconds", 30), self.containers[name])
        return {name: inspect(self.containers[name])["State"]["ExitCode"] for name in names}

    def _passes(self, name, probe):
        state = inspect(self.containers[name])["State"]
        if not state["Running"]:
            raise RuntimeError(f"{name} of {self.name} exited with code {state['ExitCode']}")
        if "exec" in probe:
            docker("exec", self.containers[name], *probe["exec"]["command"])
            return True
        ports = {port["name"]: port["containerPort"] for port in self._specs[name]["ports"]}
        url = f"http://{self.address}:{ports[probe['httpGet']['port']]}{probe['httpGet']['path']}"
        try:
            return httpx.get(url, trust_env=False).is_success
        except httpx.TransportError:
            return False

    def _volume(self, volume):
        if "hostPath" in volume:
            return volume["hostPath"]["path"]
        folder = self._node.folder / self.name / volume["name"]
        folder.mkdir(parents=True)
        folder.chmod(0o777)
        if secret := volume.get("secret"):
            for name, content in self._lookup(secret["secretName"], secret.get("optional")).items():
                (folder / name).write_text(content)
                (folder / name).chmod(secret["defaultMode"])
                os.chown(folder / name, 0, self.spec["securityContext"]["fsGroup"])
        return folder

    def _lookup(self, name, optional):
        return self._node.values.get(name, {}) if optional else self._node.values[name]

    def _environment(self, spec):
        environment = {}
        for source in spec.get("envFrom", ()):
            [reference] = source.values()
            environment |= self._lookup(reference["name"], reference.get("optional"))
        for variable in spec.get("env", ()):
            match variable:
                case {"value": value}:
                    environment[variable["name"]] = value
                case {"valueFrom": {"secretKeyRef": {"name": name, "key": key}}}:
                    environment[variable["name"]] = self._node.values[name][key]
                case {"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}:
                    environment[variable["name"]] = self.name
        return environment

    @staticmethod
    def _limits(spec):
        return [f"--memory={spec['resources']['limits']['memory'].removesuffix('i')}"]

    def _security(self, spec):
        context = self.spec["securityContext"] | spec["securityContext"]
        options = [
            f"--user={context['runAsUser']}:{context['runAsGroup']}",
            f"--group-add={context['fsGroup']}",
        ]
        options += [f"--cap-drop={name}" for name in context.get("capabilities", {}).get("drop", ())]
        flags = {
            "--read-only": context.get("readOnlyRootFilesystem"),
            "--security-opt=no-new-privileges": context.get("allowPrivilegeEscalation") is False,
        }
        return options + [flag for flag, wanted in flags.items() if wanted]
