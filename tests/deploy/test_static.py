"""The recipes that cannot be run here are checked against their schemas and linters."""

import importlib.util
import json
from pathlib import Path

import pytest
import yaml
from distributed import Client

from mgreduce.clusters.remote import attach
from tests.cluster.processes import (
    DEPLOY,
    ON_LOOPBACK,
    ROOT,
    address_in,
    certificates,
    get,
    member_of,
    need,
    run,
    running,
)

SETTINGS, CLUSTER, POLICY = yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text())


def strict(schema):
    """Kubernetes drops unknown fields silently; here a misspelt one should fail."""
    if isinstance(schema, list):
        return [strict(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    closed = {"additionalProperties": False} if schema.get("type") == "object" else {}
    return {
        **(closed if "properties" in schema else {}),
        **{key: strict(value) for key, value in schema.items()},
    }


@pytest.fixture(scope="module")
def operator_schema():
    package = importlib.util.find_spec("dask_kubernetes")
    if package is None:
        pytest.skip("needs dask-kubernetes")
    (path,) = Path(package.origin).parent.glob("**/crds/daskcluster.yaml")
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    (version,) = yaml.load(path.read_text(), loader)["spec"]["versions"]
    assert CLUSTER["apiVersion"] == f"kubernetes.dask.org/{version['name']}"
    return strict(version["schema"]["openAPIV3Schema"]["properties"]["spec"])


def test_the_cluster_fits_the_operators_schema(operator_schema):
    validator = pytest.importorskip("jsonschema").Draft7Validator(operator_schema)
    assert [error.message for error in validator.iter_errors(CLUSTER["spec"])] == []
    misspelt = yaml.safe_load(yaml.dump(CLUSTER["spec"]).replace("volumeMounts", "volumeMount"))
    assert not validator.is_valid(misspelt)


def test_the_policy_fits_kubernetes_schema():
    validator = pytest.importorskip("kubernetes_validate")
    for resource in (POLICY, SETTINGS):
        assert validator.validate(resource, "1.33", strict=True).startswith("1.33")


def test_the_pods_commands_admit_only_holders_of_the_secret(tmp_path):
    """On loopback, with a CPU worker, and with a folder in place of the two mounts."""
    env, file = certificates(tmp_path), tmp_path / "scheduler.json"
    settings = SETTINGS["data"]["dask.yaml"].replace("/tls/", f"{tmp_path}/")
    (tmp_path / "dask.yaml").write_text(settings)
    head, worker = (
        CLUSTER["spec"][pod]["spec"]["containers"][0] for pod in ("scheduler", "worker")
    )
    for container in (head, worker):
        assert {"/etc/dask", "/tls"} <= {mount["mountPath"] for mount in container["volumeMounts"]}
    assert worker["env"][0]["value"].startswith("tls://")
    place = ("--scheduler-file", file, *ON_LOOPBACK)
    with (
        running(*head["args"], "--port", "0", *place, **env),
        running("dask", "worker", *worker["args"][4:], "--no-nanny", *place, **env),
    ):
        assert address_in(file).startswith("tls://")
        with Client(address_in(file), security=member_of(tmp_path)) as client:
            client.wait_for_workers(1)
            scheduler = client.scheduler_info()
        with pytest.raises(ConnectionError, match="closed the connection"):
            attach(address_in(file).replace("tls:", "tcp:"))
        for server in (scheduler, *scheduler["workers"].values()):
            port = server["services"]["dashboard"]
            assert get(port, "/health")[0] == 200
            assert set(json.loads(get(port, "/sitemap.json")[1])["paths"]) <= {
                "/health",
                "/sitemap.json",
            }


def test_the_policy_covers_the_cluster_and_admits_only_named_pods():
    labels = {"dask.org/cluster-name": CLUSTER["metadata"]["name"]}
    assert POLICY["spec"]["podSelector"] == {"matchLabels": labels}
    for rule in POLICY["spec"]["ingress"]:
        assert rule["from"]
        assert all(source["podSelector"]["matchLabels"] for source in rule["from"])
    assert CLUSTER["spec"]["scheduler"]["service"]["type"] == "ClusterIP"


def test_the_image_recipe_passes_hadolint():
    need("hadolint")
    result = run("hadolint", DEPLOY / "Dockerfile")
    assert result.returncode == 0, result.stdout


def test_the_image_recipe_copies_only_what_its_context_holds():
    lines = (DEPLOY / "Dockerfile").read_text().splitlines()
    copied = {name for line in lines if line.startswith("COPY") for name in line.split()[1:-1]}
    rules = (DEPLOY / "Dockerfile.dockerignore").read_text().split()
    assert copied == {rule[1:] for rule in rules if rule.startswith("!")}
    assert all((ROOT / name).exists() for name in copied)


def test_the_scripts_pass_shellcheck():
    need("shellcheck")
    result = run("shellcheck", *DEPLOY.glob("*.sh"), *DEPLOY.glob("*.sbatch"))
    assert result.returncode == 0, result.stdout
