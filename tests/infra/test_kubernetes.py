"""The rendered Kustomize example fits the product. No cluster is asked."""

import re
from pathlib import Path

import pytest
from typer.main import get_command

from bridge.cli.main import app
from bridge.drain.domain.timings import DEFAULT_TIMINGS
from bridge.variables import SETTING_NAMES
from bridge.worker.timing import Timing
from infra.healthcheck import choose_probe

ROOT = Path(__file__).parents[2]
PARTS = ("bridge", "queue", "worker", "web")
IMAGE_ENVIRONMENT = dict(re.findall(r"(\w+)=(\w+)", (ROOT / "Dockerfile").read_text()))


@pytest.fixture(scope="module")
def rendered(tool, read_yaml):
    objects = read_yaml(tool("kustomize", "build", "infra/kubernetes"))
    return {(each["kind"], each["metadata"]["name"]): each for each in objects}


@pytest.fixture(params=PARTS)
def pod(request, rendered):
    return rendered["Deployment", f"sbridge-{request.param}"]["spec"]["template"]["spec"]


def test_the_command_and_its_options_exist(pod):
    name, *options = pod["containers"][0]["args"]
    get_command(app).commands[name].make_context(name, options)  # raises for an unknown or missing option


def test_the_variables_are_settings_and_none_is_a_secret(pod, rendered):
    [container] = pod["containers"]
    variables = {each["name"]: each["value"] for each in container.get("env", ())}
    for source in container["envFrom"]:
        variables |= rendered["ConfigMap", source["configMapRef"]["name"]]["data"]
    assert variables.keys() - SETTING_NAMES == {"JOBS", "DATABASE"}
    assert set(re.findall(r"\$\((\w+)\)", str(container))) <= variables.keys()
    assert not re.search(r"(?i)token|password|secret", str([container, variables]))
    assert ("ServiceAccount", pod["serviceAccountName"]) in rendered
    assert pod["enableServiceLinks"] is False
    assert container["securityContext"]["readOnlyRootFilesystem"]
    assert container["image"].endswith(".azurecr.io/servicebus-bridge:1")


def test_the_probes_ask_what_the_images_health_check_asks(pod):
    [container] = pod["containers"]
    ports = {each["name"]: each["containerPort"] for each in container.get("ports", ())}
    gets = [each["httpGet"] for key, each in container.items() if key.endswith("Probe") and "httpGet" in each]
    expected = choose_probe(["sbridge", *container["args"]], IMAGE_ENVIRONMENT)
    wanted = {expected[1:], (expected.port, "/healthz")} if expected else set()
    assert {(ports[each["port"]], each["path"]) for each in gets} == wanted
    assert not expected or container["livenessProbe"]["httpGet"]["path"] == "/healthz"


def test_the_grace_period_outlasts_a_shutdown(pod):
    [container], drain, worker = pod["containers"], DEFAULT_TIMINGS, Timing()
    longest = max(
        drain.shutdown_posts + drain.shutdown_settle + drain.shutdown_heartbeat,
        worker.grace + worker.clean_up + worker.last_reports,
    )
    pre_stop = int(container["lifecycle"]["preStop"]["exec"]["command"][1]) if "lifecycle" in container else 0
    assert pre_stop + longest < pod["terminationGracePeriodSeconds"]


def test_keda_scales_the_bridge_on_the_queue_that_it_drains(rendered):
    scaled = rendered["ScaledObject", "sbridge-bridge"]["spec"]
    [trigger] = scaled["triggers"]
    assert (trigger["metadata"]["namespace"], trigger["metadata"]["queueName"]) == ("<NAMESPACE>", "requests")
    assert ("TriggerAuthentication", trigger["authenticationRef"]["name"]) in rendered
    assert "replicas" not in rendered["Deployment", scaled["scaleTargetRef"]["name"]]["spec"]
