"""Devices and memory. Every TPU, GPU and control group here is a stand-in."""

import os
from importlib.metadata import packages_distributions
from pathlib import Path
from unittest import mock

import keras
import psutil
import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels

from capsules.tuned import primary, xla
from experiments import train
from experiments.cli.errors import UserError
from experiments.families.registry import MODES
from experiments.training import hardware, memory, step, strategies
from experiments.training.planning import plan_run
from experiments.training.request import Devices
from tests.processes import finish, python
from tests.running import GROUP, TINY, command, planned, refusal

GB = 2**30
ONE_STEP = (*TINY, "--max_steps=1", "--batch_size=2", "--hparams_override=routing=1")


@pytest.fixture
def connect(monkeypatch):
    """Stands in for the call that would reach a TPU."""
    connect = mock.Mock()
    monkeypatch.setattr(tf.distribute.cluster_resolver.TPUClusterResolver, "connect", connect)
    monkeypatch.setattr(tf.distribute, "TPUStrategy", lambda resolver: ("strategy", resolver))
    return connect


def test_tpu_kernels_come_with_tensorflow_tpu_alone(connect):
    is_for_tpus = "tensorflow_tpu" in packages_distributions()["tensorflow"]
    assert hardware.has_tpu_kernels() == is_for_tpus
    if not is_for_tpus:
        assert "tensorflow-tpu" in refusal("train", *TINY, "--strategy=tpu")
        connect.assert_not_called()


@pytest.mark.parametrize(
    ("devices", "name"), [(Devices(strategy="tpu"), "local"), (Devices(tpu="mine"), "mine")]
)
def test_a_tpu_is_reached_by_its_name(connect, monkeypatch, devices, name):
    monkeypatch.setattr(strategies, "has_tpu_kernels", lambda: True)
    assert strategies.choose_strategy(devices) == ("strategy", connect.return_value)
    connect.assert_called_once_with(name)
    connect.side_effect = tf.errors.UnavailableError(None, None, "nobody answers")
    with pytest.raises(UserError, match=f"Cannot reach the TPU '{name}'.*nobody answers"):
        strategies.choose_strategy(devices)


@pytest.mark.parametrize("mode", MODES)
def test_the_step_becomes_an_xla_program(mode, monkeypatch):
    """With tensorflow-tpu, from the TPU's own kernels.

    Without a device XLA takes no variable. So the loss and its gradients are compiled with the
    weights as arguments, and the rest of the step is looked up among the kernels.
    """
    device = "TPU" if hardware.has_tpu_kernels() else "CPU"
    monkeypatch.setattr(primary, "runs_on_cpu", lambda: False)
    flags = {"group": GROUP, "views": (*TINY, "--preset=scratch")}.get(mode, TINY)
    config = planned(*flags, f"--mode={mode}").config
    model = step.trainable_model(config, tf.distribute.get_strategy())
    batch = {"images": tf.zeros([8, *config.preprocessing.input_shape]), "labels": tf.range(8)}
    variables = [*model.variables, *model.optimizer.variables]

    @tf.function(jit_compile=True, autograph=False)
    def gradients(values, batch):
        pairs = list(zip(variables, values, strict=True))
        weights = [
            x for variable, x in pairs if any(variable is w for w in model.trainable_weights)
        ]
        with keras.StatelessScope(pairs), tf.GradientTape() as tape:
            tape.watch(weights)
            loss = model._measure(batch, training=True)[0]["loss"]
        return tape.gradient(loss, weights)

    lowered = gradients.experimental_get_compiler_ir(list(map(tf.identity, variables)), batch)
    results = lowered("hlo", platform_name=device).splitlines()[0].partition("->")[2]
    assert results.count("f32[") == len(model.trainable_weights)

    whole = tf.function(step.replica_step, jit_compile=True, autograph=False)
    operations = {
        op.type for op in whole.get_concrete_function(model, batch).graph.get_operations()
    }
    assert "AssignSubVariableOp" in operations
    for name in operations - {"Placeholder"}:
        devices = {each.device_type for each in kernels.get_registered_kernels_for_op(name).kernel}
        assert f"XLA_{device}_JIT" in devices, name


def test_without_xla_for_the_cpu_nothing_is_fused(monkeypatch):
    def as_in_tensorflow_tpu(*_, **__):
        raise tf.errors.NotFoundError(None, None, "could not find registered transfer manager")

    with monkeypatch.context() as patch:
        patch.setattr(tf, "function", as_in_tensorflow_tpu)
        assert not xla.can_compile.__wrapped__()
    assert xla.can_compile() != hardware.has_tpu_kernels()
    monkeypatch.setattr(xla, "can_compile", lambda: False)
    with xla.fusing_allowed():
        assert not xla.may_fuse(64, "float32")
    assert "Leave out --jit" in refusal("train", *ONE_STEP, "--jit")


def with_driver_tool(monkeypatch, script):
    tool = Path("bin/nvidia-smi")
    tool.parent.mkdir()
    tool.write_text(f"#!/bin/sh\n{script}\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tool.parent.resolve()}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")


@pytest.mark.usefixtures("no_tensorboard_pictures")
def test_train_names_its_devices_and_a_gpu_that_it_cannot_load(monkeypatch, capsys):
    with_driver_tool(monkeypatch, "echo Tesla T4")
    command("train", *ONE_STEP)
    said = capsys.readouterr().err
    assert "Devices: 1 × CPU." in said and "a GPU (Tesla T4) that TensorFlow cannot load" in said
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert hardware.unloaded_gpu() is None


@pytest.mark.parametrize("script", ["echo No devices were found; exit 6", "true"])
def test_a_driver_tool_without_a_gpu_is_no_cause_for_a_warning(monkeypatch, script):
    with_driver_tool(monkeypatch, script)
    assert hardware.unloaded_gpu() is None


def test_the_commands_take_gpu_memory_as_they_need_it():
    assert os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"  # The tests start as they do.


@pytest.mark.parametrize(
    ("own", "replicas", "share"),
    [(["CPU:0"], 4, 0.25), (["CPU:0", "CPU:1"], 2, 1), (["TPU:0", "TPU:1"], 8, 0)],
)
def test_a_host_is_charged_for_the_replicas_on_its_cpu(own, replicas, share):
    strategy = mock.Mock(num_replicas_in_sync=replicas)
    strategy.extended.worker_devices = [f"/job:worker/task:1/device:{name}" for name in own]
    assert hardware.host_share(strategy) == share


def test_a_batch_too_large_for_one_host_fits_on_many(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "2048")
    request = train.request_of(train.COMMAND.parse([*TINY, "--batch_size=8192"]))
    with pytest.raises(UserError, match=r"Batches of 8192 .* there are 2 GB"):
        plan_run(request, 1)
    assert plan_run(request, 1 / 16).config.batch_size == 8192


@pytest.mark.parametrize(
    ("membership", "limits", "variables", "expected"),
    [
        ("0::/", {"memory.max": "max"}, {}, None),
        ("0::/", {"memory.max": GB}, {}, GB),
        ("0::/user.slice/a.scope", {"user.slice/a.scope/memory.max": GB}, {}, GB),
        ("0::/job/step", {"job/memory.max": GB, "job/step/memory.max": "max"}, {}, GB),
        ("4:memory:/slurm/job", {"memory/slurm/job/memory.limit_in_bytes": GB}, {}, GB),
        ("0::/mine", {"other/memory.max": GB}, {}, None),
        ("", {}, {"SLURM_MEM_PER_NODE": "1024"}, GB),
        ("", {}, {"SLURM_MEM_PER_CPU": "256", "SLURM_CPUS_ON_NODE": "4"}, GB),
        ("", {}, {"SLURM_MEM_PER_NODE": "0"}, None),
    ],
)
def test_memory_limits(monkeypatch, membership, limits, variables, expected):
    Path("cgroup").write_text(membership)
    for name, limit in limits.items():
        Path("groups", name).parent.mkdir(parents=True, exist_ok=True)
        Path("groups", name).write_text(f"{limit}\n")
    monkeypatch.setattr(memory, "_MEMBERSHIPS", Path("cgroup"))
    monkeypatch.setattr(memory, "_GROUPS", Path("groups"))
    others = {k: v for k, v in os.environ.items() if not k.startswith("SLURM")}
    monkeypatch.setattr(os, "environ", others | variables)
    assert memory.available_memory() == (expected or psutil.virtual_memory().total)


def test_the_package_works_without_xlas_private_module_and_without_resource():
    program = """
import sys, tensorflow, sklearn.svm
sys.modules["tensorflow.compiler.tf2xla.python.xla"] = sys.modules["resource"] = None
import capsules, experiments.speed.parts
from capsules.tuned import xla
with xla.fusing_allowed():
    print(xla.may_fuse(64, "float32"))
"""
    assert finish(python("-c", program, cold=True))[0] == "False\n"
