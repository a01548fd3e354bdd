"""Well-known architectures with seeded weights, as ONNX files and as PyTorch runs them at its best."""

import copy

import torch

from benchmarks.gpu.timing import Engine

IMAGE = (3, 224, 224)
REPLAYS = 4


class FirstOutput(torch.nn.Module):
    """A model of the transformers library, with plain tensors in and out."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, *inputs):
        return self.model(*inputs)[0]


class Decoder(torch.nn.Module):
    """A language model whose cache goes in and comes out as plain tensors, after the logits."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, tokens, *past):
        import transformers

        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.layers.append(transformers.DynamicLayer())
            cache.layers[layer].lazy_initialization(keys, values)
            cache.layers[layer].keys, cache.layers[layer].values = keys, values
        logits = self.model(tokens, past_key_values=cache).logits
        return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


def seeded(architecture, batch):
    """A model on the GPU, and inputs for it."""
    torch.manual_seed(0)
    with torch.device("cuda"):
        images = torch.randn(batch, *IMAGE)
        if architecture in ("mobilenet_v2", "resnet50"):
            return _convolutional(architecture), [images]
        import transformers as t

        if architecture == "bert":
            model, inputs = t.BertModel(t.BertConfig(), False), [torch.randint(30_000, (batch, 128))]
        elif architecture == "vit":
            model, inputs = t.ViTModel(t.ViTConfig(), False), [images]
        elif architecture == "smollm2":
            config = t.LlamaConfig(
                vocab_size=49152, hidden_size=576, intermediate_size=1536, num_hidden_layers=30,
                num_attention_heads=9, num_key_value_heads=3, tie_word_embeddings=True,
            )  # fmt: skip
            model, past = t.LlamaForCausalLM(config), [torch.randn(batch, 3, 200, 64) for _ in range(60)]
            inputs = [torch.randint(30_000, (batch, 1)), *past]
        else:
            model, inputs = t.WhisperModel(t.WhisperConfig(decoder_layers=1)).encoder, [torch.randn(batch, 80, 3000)]
    for parameter in model.requires_grad_(False).parameters():
        if parameter.ndim == 1:  # biases start as zeros and gains as ones, which a compiler could drop
            parameter += 0.1 * torch.randn_like(parameter)
    return (Decoder if architecture == "smollm2" else FirstOutput)(model).eval(), inputs


def _convolutional(architecture):
    """Batch norm gets the statistics of seeded images, so that activations stay near 1, and is then folded."""
    import torchvision
    from torch.fx.experimental.optimization import fuse

    model = getattr(torchvision.models, architecture)(weights=None)
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
            torch.nn.init.constant_(module.weight, 0.2 if name.endswith("bn3") else 1)
            torch.nn.init.uniform_(module.bias, 0.5, 1.5)
    with torch.no_grad():
        model(torch.randn(16, *IMAGE))
    return fuse(model.eval()).requires_grad_(False)


def export(model, inputs, path):
    torch.onnx.export(model, tuple(inputs), path, dynamo=False)


def exact_outputs(model, inputs):
    return _arrays(copy.deepcopy(model).double()(*(_as(x, torch.float64) for x in inputs)))


def _arrays(outputs):
    return [x.float().cpu().numpy() for x in (outputs if isinstance(outputs, tuple) else [outputs])]


def _as(x, dtype, layout=torch.preserve_format):
    return x.to(dtype, memory_format=layout) if x.is_floating_point() else x.clone()


def engines(model, inputs, fp16, turn):
    """Eager PyTorch and torch.compile, both replayed as a CUDA graph. TF32 is off, and convnets are channels-last."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    dtype = torch.float16 if fp16 else torch.float32
    layout = torch.preserve_format if isinstance(model, FirstOutput | Decoder) else torch.channels_last
    model = copy.deepcopy(model).to(dtype=dtype, memory_format=layout)
    with turn:  # cuDNN times its algorithms now
        eager = _replayed(model, [_as(x, dtype, layout) for x in inputs], inputs)
    compiled = torch.compile(model, dynamic=False, options={"freezing": True})
    return {"eager": eager, "torch.compile": _replayed(compiled, [_as(x, dtype, layout) for x in inputs], inputs)}


def _replayed(model, resident, inputs):
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.no_grad():
        with torch.cuda.stream(stream):
            for _ in range(3):
                model(*resident)
        with torch.cuda.graph(graph, stream=stream):
            output = model(*resident)
    arrays, pinned = [x.cpu().numpy() for x in inputs], [x.cpu().pin_memory() for x in inputs]
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def run(model=model):  # the graph reads the model's weights
        for array, staged, tensor in zip(arrays, pinned, resident, strict=True):
            staged.numpy()[...] = array
            tensor.copy_(staged.cuda(non_blocking=True))
        graph.replay()
        return _arrays(output)

    def stopwatch():
        graph.replay()
        start.record()
        for _ in range(REPLAYS):
            graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1e3 / REPLAYS

    return Engine(run, stopwatch)
