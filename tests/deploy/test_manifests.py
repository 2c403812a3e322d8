"""The manifests before a real kube-apiserver, which has no controllers and no nodes."""

import contextlib
import json
import os
import secrets
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from fairshare.config.policy import GIB, PolicySettings
from fairshare.config.slots import parse_slots
from fairshare.dev.process import HOST, Process, free_port
from tests.deploy.commands import REPOSITORY, run, shell_blocks, tool
from tests.deploy.pods import find, render

pytestmark = pytest.mark.deploy

# Their own definitions belong to cert-manager and KEDA. These stand-ins check only names and metadata.
CUSTOM_KINDS = [
    ("cert-manager.io", "v1", "Certificate"),
    ("cert-manager.io", "v1", "Issuer"),
    ("keda.sh", "v1alpha1", "ScaledObject"),
]


def definition(group, version, kind):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.lower()}s.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": f"{kind.lower()}s"},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }


class Cluster:
    def __init__(self, folder, stack):
        store, peers, port, token = free_port(), free_port(), free_port(), secrets.token_hex()
        key = folder / "signing.key"
        run("openssl", "genrsa", "-out", key, 2_048)
        (folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
        flags = {
            "etcd": {
                "data-dir": folder / "etcd",
                "listen-client-urls": f"http://{HOST}:{store}",
                "advertise-client-urls": f"http://{HOST}:{store}",
                "listen-peer-urls": f"http://{HOST}:{peers}",
            },
            "kube-apiserver": {
                "etcd-servers": f"http://{HOST}:{store}",
                "bind-address": HOST,
                "advertise-address": HOST,
                "endpoint-reconciler-type": "none",
                "secure-port": port,
                "cert-dir": folder,
                "token-auth-file": folder / "tokens",
                "service-account-issuer": "test",
                "service-account-key-file": key,
                "service-account-signing-key-file": key,
                "disable-admission-plugins": "ServiceAccount",
                "allow-privileged": "true",
            },
        }
        for name, options in flags.items():
            command = [tool(name), *(f"--{flag}={value}" for flag, value in options.items())]
            server = Process(name, command, folder / f"{name}.log", {})
            server.spawn()
            stack.callback(server.kill)
        address = {"server": f"https://{HOST}:{port}", "certificate-authority": str(folder / "apiserver.crt")}
        config = {
            "clusters": [{"name": "test", "cluster": address}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (folder / "config").write_text(json.dumps(config))
        path = f"{Path(tool('kubectl')).parent}:{os.environ['PATH']}"
        self.env = {"KUBECONFIG": str(folder / "config"), "HOME": str(folder), "PATH": path}
        server.wait_until(self._is_ready, 300)

    def kubectl(self, *arguments, **options):
        return run(tool("kubectl"), *arguments, env=self.env, **options)

    def apply(self, manifests, *flags):
        return self.kubectl("apply", "--filename=-", *flags, input=yaml.safe_dump_all(manifests))

    def dry_run(self, manifests):
        return self.apply(manifests, "--dry-run=server", "--validate=strict", "--warnings-as-errors")

    def _is_ready(self):
        ask = [tool("kubectl"), "get", "--raw=/readyz"]
        return subprocess.run(ask, env=self.env, capture_output=True).returncode == 0


@pytest.fixture(scope="module")
def manifests():
    return render()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, manifests):
    with contextlib.ExitStack() as stack:
        cluster = Cluster(tmp_path_factory.mktemp("cluster"), stack)
        cluster.apply([definition(*kind) for kind in CUSTOM_KINDS])
        cluster.kubectl("wait", "--for=condition=Established", "--all", "customresourcedefinitions")
        cluster.apply([find(manifests, "Namespace", "fairshare")])
        yield cluster


def workloads(manifests):
    return [one for one in manifests if one["kind"] in ("Deployment", "Job")]


def pod_of(workload, namespace):
    template = workload["spec"]["template"]
    metadata = {**template["metadata"], "name": workload["metadata"]["name"], "namespace": namespace}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}


def test_the_server_accepts_every_manifest_and_pod(cluster, manifests):
    everything = manifests + [pod_of(workload, "fairshare") for workload in workloads(manifests)]
    assert cluster.dry_run(everything).count("(server dry run)") == len(everything)


def test_only_agents_need_privileges(cluster, manifests):
    cluster.kubectl("create", "namespace", "strict")
    cluster.kubectl("label", "namespace", "strict", "pod-security.kubernetes.io/enforce=restricted")
    for workload in workloads(manifests):
        refused = pytest.raises(AssertionError, match="violates PodSecurity")
        with refused if "agent" in workload["metadata"]["name"] else contextlib.nullcontext():
            cluster.dry_run([pod_of(workload, "strict")])


def test_every_selector_finds_pods(cluster, manifests):
    cluster.apply([pod_of(workload, "fairshare") for workload in workloads(manifests)])
    selectors = [one["spec"]["selector"] for one in manifests if one["kind"] == "Service"]
    selectors += [
        one["spec"]["selector"]["matchLabels"] for one in manifests if one["kind"] == "PodDisruptionBudget"
    ]
    for policy in (one["spec"] for one in manifests if one["kind"] == "NetworkPolicy"):
        rules = [*policy.get("ingress", ()), *policy.get("egress", ())]
        peers = [policy, *(peer for rule in rules for peer in rule.get("from", rule.get("to", ())))]
        selectors += [peer["podSelector"]["matchLabels"] for peer in peers if "podSelector" in peer]
    for selector in {",".join(map("=".join, labels.items())) for labels in selectors}:
        assert cluster.kubectl("get", "pods", "-n", "fairshare", "-o", "name", "-l", selector), selector
    cluster.kubectl("delete", "pods", "--all", "-n", "fairshare")


def test_the_docs_make_every_secret_that_pods_need(cluster, manifests, tmp_path):
    shutil.copytree(REPOSITORY / "deploy", tmp_path / "deploy")
    script = "".join(shell_blocks("kubernetes.md", "Secrets"))
    path = f"{REPOSITORY / '.venv/bin'}:{cluster.env['PATH']}"
    run("sh", "-ec", script, cwd=tmp_path, env=cluster.env | {"PATH": path})
    stored = json.loads(cluster.kubectl("get", "secrets", "-n", "fairshare", "-o", "json"))["items"]
    tls = {"ca.crt", "tls.crt", "tls.key"}
    assert {secret["metadata"]["name"]: secret["data"].keys() for secret in stored} == {
        "fairshare-admin": {"token"},
        "fairshare-database": {"uri"},
        **{
            find(manifests, "Certificate", name)["spec"]["secretName"]: tls
            for name in ("fairshare-agent", "fairshare-dispatcher")
        },
    }


@pytest.mark.parametrize("size", PolicySettings().sizes)
def test_a_pool_fits_its_slots_and_its_drain(manifests, size):
    policy, name = PolicySettings(), f"fairshare-agent-{size}"
    pod = find(manifests, "Deployment", name)["spec"]["template"]["spec"]
    env = {variable["name"]: variable.get("value") for variable in pod["containers"][0]["env"]}
    slots, resources = parse_slots(env["FAIRSHARE_SLOTS"])[size], pod["initContainers"][0]["resources"]
    assert int(resources["requests"]["cpu"]) >= slots * policy.sizes[size].cpus
    assert int(resources["limits"]["memory"].removesuffix("Gi")) * GIB > slots * policy.sizes[size].memory

    [trigger] = find(manifests, "ScaledObject", name)["spec"]["triggers"]
    assert int(trigger["metadata"]["threshold"]) == slots
    drain_seconds = int(env["FAIRSHARE_DRAIN_SECONDS"]) + policy.scheduler.cancel_grace_seconds
    assert pod["terminationGracePeriodSeconds"] >= drain_seconds + 45
