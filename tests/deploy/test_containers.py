"""The container files, as far as they can be checked without Docker or Kubernetes."""

import os
import re
import shlex
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml

from edgetta_cloud.cli.main import make_parser
from edgetta_cloud.security.authority import Authority

ROOT = Path(__file__).parents[2]
CLUSTER, SERVICE, _ = yaml.safe_load_all((ROOT / "deploy/kuberay.yaml").read_text())
GROUPS = {group["groupName"]: group["template"] for group in CLUSTER["spec"]["workerGroupSpecs"]}
(FRONT_END,) = GROUPS["front-ends"]["spec"]["containers"]
COMPOSE = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"]

RAY_START = "ray start  --address=head:6379  --block  --num-cpus=0 "
STAND_INS = {
    "ray": 'echo "ray $*"; case "$*" in *--block*) exec sleep 30;; esac; exit "$RAY_STATUS"',
    "edgetta-cloud": "trap 'echo stopped; exit 0' TERM; echo \"$*\"; while sleep 0.05; do :; done",
}


def as_kuberay_runs(template):
    """The container's command line, by the rules of `BuildPod` in KubeRay 1.7."""
    container = template["spec"]["containers"][0]
    words = container.get("command", []) + container.get("args", [])
    joined = "".join(f" {word} " for word in words)
    annotations = template.get("metadata", {}).get("annotations", {})
    if annotations.get("ray.io/overwrite-container-cmd") == "true" or "ray start" in joined:
        return words
    return ["/bin/bash", "-c", "--", f"{joined} && ulimit -n 65536; {RAY_START}"]


def start_front_end(folder, ray_status):
    for name, script in STAND_INS.items():
        (folder / name).write_text(f"#!/bin/bash\n{script}\n")
        (folder / name).chmod(0o755)
    environment = {
        "PATH": f"{folder}:{os.defpath}",
        "KUBERAY_GEN_RAY_START_CMD": RAY_START,
        "RAY_STATUS": str(ray_status),
    }
    line = as_kuberay_runs(GROUPS["front-ends"])
    return subprocess.Popen(line, env=environment, stdout=subprocess.PIPE, text=True)


def test_a_front_end_joins_ray_serves_on_the_probed_port_and_gets_sigterm(tmp_path):
    with start_front_end(tmp_path, 0) as pod:
        try:
            assert pod.stdout.readline() == "ray start --address=head:6379 --num-cpus=0\n"
            serve = make_parser().parse_args(pod.stdout.readline().split())
        finally:
            pod.terminate()
        assert (pod.stdout.readline(), pod.wait()) == ("stopped\n", 0)
    port = FRONT_END["readinessProbe"]["tcpSocket"]["port"]
    assert serve.listen == f"0.0.0.0:{port}"
    assert SERVICE["spec"]["ports"] == [{"port": port}]


def test_a_front_end_that_cannot_join_ray_exits(tmp_path):
    with start_front_end(tmp_path, 7) as pod:
        assert pod.wait() == 7


def test_every_pod_has_the_tagged_image_that_the_dockerfile_builds():
    (image,) = re.findall(r" -t (\S+:\d\S*) ", (ROOT / "deploy/server.Dockerfile").read_text())
    for template in (CLUSTER["spec"]["headGroupSpec"]["template"], *GROUPS.values()):
        assert template["spec"]["containers"][0]["image"] == image


def test_under_compose_the_page_is_on_the_hosts_loopback_and_the_port_has_tls():
    serve = make_parser().parse_args(shlex.split(COMPOSE["server"]["command"])[1:])
    assert (COMPOSE["server"]["network_mode"], serve.page) == ("host", None)
    assert (serve.authority, serve.insecure) == (Path("/authority"), False)
    assert COMPOSE["device"]["extra_hosts"] == ["server:host-gateway"]


def test_under_compose_the_server_has_what_it_needs_of_the_authority_and_no_key(tmp_path):
    credential = Authority.open_or_create(tmp_path / "site/authority").enrol("device", "a", None, 1)
    (mounted := tmp_path / "container/authority").mkdir(parents=True)
    for volume in COMPOSE["server"]["volumes"]:
        if isinstance(volume, dict) and "authority" in volume["source"]:
            (mounted.parent / volume["target"][1:]).symlink_to(tmp_path / volume["source"])
    authority = Authority(mounted)
    assert authority.server_credential().authority == credential.authority
    assert authority.member(authority.record_of(credential.certificate)).name == "a"
    assert not (mounted / "authority.key").exists()


@pytest.mark.parametrize("side", ["device", "server"])
def test_a_dockerfile_suits_the_project(side):
    text = (ROOT / f"deploy/{side}.Dockerfile").read_text()
    config = tomllib.loads((ROOT / "pyproject.toml").read_text())
    project, packages = config["project"], config["tool"]["hatch"]["build"]["targets"]["wheel"]
    assert f"FROM python:{(ROOT / '.python-version').read_text().strip()}-slim" in text
    (extras,) = re.findall(r"/source\[(.*?)\]", text)
    assert set(extras.split(",")) <= project["optional-dependencies"].keys()
    needed = {project["readme"], *(path.split("/")[0] for path in packages["packages"])}
    assert {f"!{name}" for name in needed} <= set((ROOT / ".dockerignore").read_text().split())
