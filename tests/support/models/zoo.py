"""Model functions that behave, and misbehave, in known ways."""

import ctypes
import dataclasses
import os
import signal
import subprocess
import time
from pathlib import Path

import torch
from torch import nn


class Doing(nn.Module):
    def __init__(self, action):
        super().__init__()
        self.layer = nn.Linear(4, 4)
        self.action = action
        self.calls = 0

    def forward(self, x):
        return self.action(self, self.layer(x))


def doing(action, batch_size=3):
    return Doing(action), torch.randn(batch_size, 4)


def tiny(batch_size=3):
    return nn.Linear(4, 4), torch.randn(batch_size, 4)


def fixed_batch():
    return tiny(5)


def with_loss():
    def loss(output):
        print("own loss")
        return output.sum()

    return nn.Linear(4, 4), {"input": torch.randn(2, 4)}, loss


def tells(**params):
    cache = Path(os.environ["TORCHINDUCTOR_CACHE_DIR"])
    facts = {
        "params": params,
        "note": os.environ.get("NOTE"),
        "threads": torch.get_num_threads(),
        "random": torch.rand(1).item(),
        "precision": torch.get_float32_matmul_precision(),
        "cached": sorted(path.name for path in cache.iterdir()),
        "pid": os.getpid(),
    }
    (cache / "left-behind").touch()
    print(repr(facts))
    return tiny()


def sleeps():
    return doing(lambda _, y: (time.sleep(0.02), y)[1])


def slow_to_build():
    time.sleep(600)


def waits_for_a_gate():
    Path(os.environ["GATE"] + ".reached").touch()
    while not Path(os.environ["GATE"]).exists():
        time.sleep(0.05)
    return tiny()


def raises():
    print("about to fail")
    raise ValueError("a wrong shape")


def crashes():
    ctypes.string_at(0)


def exits():
    os._exit(0)


def is_killed():
    os.kill(os.getpid(), signal.SIGKILL)


def kills_its_parent():
    os.kill(os.getppid(), signal.SIGKILL)
    time.sleep(600)


def exhausts_memory():
    torch.empty(1 << 60, dtype=torch.uint8)


def unsupported():
    raise NotImplementedError("no such mode")


def returns_nothing():
    return None


def floods():
    print("first line")
    for _ in range(5000):
        print("x" * 10_000)
    print("last line")
    return tiny()


def leaves_a_child():
    stubborn = subprocess.Popen(["sleep", "600"], start_new_session=True)
    print(stubborn.pid)
    return tiny()


def random_dropout():
    return doing(lambda _, y: nn.functional.dropout(y, 0.5))


def wrong_on_xla():
    return doing(lambda _, y: y * (1.1 if y.device.type == "xla" else 1.0))


def falls_back():
    return doing(lambda _, y: y * float(y.sum().item() < 1e9))


def moves_to_the_cpu():
    return doing(lambda _, y: y.cpu())


def _growing(module, y):
    module.calls += 1
    return y.repeat(module.calls, 1).sum()


def _switching(module, y):
    module.calls += 1
    return (torch.sin, torch.cos, torch.tanh)[module.calls // 12 % 3](y)


def recompiles_now_and_then():
    return doing(_switching)


def never_settles():
    return doing(_growing)


def tied():
    module = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    module[1].weight = module[0].weight
    return module, torch.randn(2, 4)


class Decoder(nn.Linear):
    """Changes its inputs in place, and appends to a cache."""

    def forward(self, x, same, first_half, cache):
        assert x is same
        assert len(cache.x) == 1
        cache.x.append(x.mul_(2))
        return super().forward(torch.cat(cache.x)).topk(2).values[:4] + first_half


def stateful(first_half=lambda x: x[:, :2].clone()):
    x, labels = torch.randn(4, 4), torch.randint(2, (4,))
    inputs = (x, x, first_half(x), Batch([torch.randn(4, 4)]))
    return Decoder(4, 4), inputs, lambda output: nn.functional.cross_entropy(output, labels)


def stateful_with_view():
    """Not for openxla, which reads a stale view after its base has changed."""
    return stateful(lambda x: x[:, :2])


def labelled():
    labels = torch.randint(4, (3,))
    return *tiny(), lambda output: nn.functional.cross_entropy(output, labels)


def no_forward():
    return nn.Module(), torch.randn(2, 4)


def no_kernel():
    return doing(lambda _, y: torch.softmax(y.long(), 1))


def declines_in_forward():
    return doing(lambda *_: unsupported())


@dataclasses.dataclass(frozen=True)
class Batch:
    x: torch.Tensor


class Unusual(nn.Module):
    def __init__(self):
        super().__init__()
        self.turn = nn.Parameter(torch.ones(4, dtype=torch.cfloat))
        self.scale = nn.Parameter(torch.ones(()))

    def forward(self, batch):
        print(self.turn.dtype, self.scale.dtype, batch.x.dtype)
        loss = 3 * self.scale.float()
        if loss.requires_grad:
            loss.register_hook(lambda gradient: print("gradient", float(gradient)))
        return {"loss": loss, "rest": Batch(batch.x.float() * self.turn)}


def unusual():
    return Unusual(), Batch(torch.randn(5, 4))


def kills_its_machine():
    runner = int(Path(f"/proc/{os.getppid()}/stat").read_text().rpartition(")")[2].split()[1])
    os.kill(runner, signal.SIGKILL)
    time.sleep(600)


def fails_once():
    if not (gate := Path(os.environ["GATE"])).exists():
        gate.touch()
        raise ValueError("not this time")
    return tiny()


def meets_a_neighbour():
    folder = Path(os.environ["GATE"])
    (folder / str(os.getpid())).touch()
    while len(list(folder.iterdir())) < 2:
        time.sleep(0.05)
    return tiny()


def tells_its_shards():
    def tell(module, inputs):
        if inputs[0].device.type == "xla":
            import torch_xla

            print(len(inputs[0]), "rows as", torch_xla._XLAC._get_xla_sharding_spec(inputs[0]))

    module, inputs = tiny()
    module.register_forward_pre_hook(tell)
    return module, inputs


class Layers(nn.Module):
    """Wide layers in a function that is left to eager, and then some that can be compiled."""

    def __init__(self, eager, compiled):
        super().__init__()
        self.first = nn.Sequential(*[nn.Linear(32, 32) for _ in range(eager)])
        self.rest = nn.Sequential(*[nn.Linear(32, 32) for _ in range(compiled)])

    @torch.compiler.disable
    def begin(self, x):
        return self.first(x)

    def forward(self, x):
        return self.rest(self.begin(x))


def partly_compiled(eager=1, compiled=9):
    return Layers(eager, compiled), torch.randn(3, 32)


class Refused(nn.Linear):
    def forward(self, x):
        for _ in range(20):
            x = super().forward(x)
        return self.finish(x.float())

    def finish(self, x):
        return x + 1


def as_on_a_v100():
    """Inductor skips each frame that takes bfloat16 there. Its own check looks only at GPUs."""
    from torch._dynamo.exc import SkipFrame
    from torch._inductor import compile_fx

    def check(graph):
        if any(node.get_dtype() == torch.bfloat16 for node in graph.graph_inputs.values()):
            raise SkipFrame("BF16 is not supported")

    compile_fx._check_triton_bf16_support = check
    return Refused(32, 32), torch.randn(3, 32)
