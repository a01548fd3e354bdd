"""torchvision's models as ONNX files, and as PyTorch runs them at its best."""

import copy
import functools

import torch
import torchvision
from torch.fx.experimental.optimization import fuse

from benchmarks.gpu.timing import Engine

IMAGE = (3, 224, 224)
REPLAYS = 4


@functools.cache
def seeded(architecture):
    """Batch norm gets the statistics of seeded images, so that activations stay near 1, and is then folded."""
    torch.manual_seed(0)
    model = getattr(torchvision.models, architecture)(weights=None).cuda()
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
            torch.nn.init.constant_(module.weight, 0.2 if name.endswith("bn3") else 1)
            torch.nn.init.uniform_(module.bias, 0.5, 1.5)
    with torch.no_grad():
        model(torch.randn(16, *IMAGE, device="cuda"))
    return fuse(model.eval()).requires_grad_(False)


def export(architecture, batch, folder):
    path = folder / f"{architecture}_b{batch}.onnx"
    torch.onnx.export(seeded(architecture), (torch.zeros(batch, *IMAGE, device="cuda"),), path, dynamo=False)
    return path


def exact_outputs(architecture, images):
    return [
        copy.deepcopy(seeded(architecture)).double()(torch.from_numpy(images).cuda().double()).float().cpu().numpy()
    ]


def engines(architecture, images, fp16):
    """cuDNN and torch.compile, both channels-last and replayed as a CUDA graph. TF32 is off."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    torch.compiler.reset()
    placement = {"dtype": torch.float16 if fp16 else torch.float32, "memory_format": torch.channels_last}
    model = copy.deepcopy(seeded(architecture)).to(**placement)
    resident = torch.from_numpy(images).cuda().to(**placement)
    forms = {"cuDNN": model, "torch.compile": torch.compile(model, dynamic=False, options={"freezing": True})}
    return {name: _replayed(form, resident, images) for name, form in forms.items()}


def _replayed(model, resident, images):
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.no_grad():
        with torch.cuda.stream(stream):
            for _ in range(3):
                model(resident)
        with torch.cuda.graph(graph, stream=stream):
            output = model(resident)
    pinned = torch.empty(images.shape).pin_memory()
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def run(model=model):  # the graph reads the model's weights
        pinned.numpy()[...] = images
        resident.copy_(pinned.cuda(non_blocking=True))
        graph.replay()
        return [output.float().cpu().numpy()]

    def stopwatch():
        graph.replay()
        start.record()
        for _ in range(REPLAYS):
            graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1e3 / REPLAYS

    return Engine(run, stopwatch)
