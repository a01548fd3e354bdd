"""A PyArmNN script that builds and runs a small network around each layer."""

import zlib

import numpy as np

TYPES = {"float32": "Float32", "uint8": "QAsymmU8", "int8": "QAsymmS8", "int32": "Signed32", "bool": "Boolean"}
NCHW, NHWC = 1, 2


class Case:
    """A tensor is described by its shape, or by (shape, dtype, scale, offset). An input may also be an array."""

    def __init__(self, ann, name):
        self.ann, self.network = ann, ann.INetwork()
        self.random = np.random.RandomState(zlib.crc32(name.encode()))
        self.inputs, self.outputs, self.arrays = [], [], []

    def info(self, shape, dtype="float32", scale=0.0, offset=0):
        return self.ann.TensorInfo(
            self.ann.TensorShape(shape), getattr(self.ann, f"DataType_{TYPES[dtype]}"), scale, offset
        )

    def made(self, tensor):
        if isinstance(tensor, np.ndarray):
            return self.info(tensor.shape, tensor.dtype.name), tensor
        shape, dtype, *rest = tensor if isinstance(tensor[0], tuple) else (tensor, "float32")
        if dtype == "float32":
            return self.info(shape), self.random.standard_normal(shape).astype(dtype)
        low = 0 if dtype == "uint8" else -128
        return self.info(shape, dtype, *rest), self.random.randint(low, low + 256, shape).astype(dtype)

    def constant(self, tensor):
        return self.ann.ConstTensor(*self.made(tensor))

    def descriptor(self, kind, **fields):
        descriptor = getattr(self.ann, f"{kind.replace('LogSoftmax', 'Softmax')}Descriptor")()
        for name, value in fields.items():
            setattr(descriptor, f"m_{name}", getattr(self.ann, value) if isinstance(value, str) else value)
        return descriptor

    def layer(self, kind, inputs, outputs, *arguments, **fields):
        if fields:
            arguments = (self.descriptor(kind, **fields), *arguments)
        layer = getattr(self.network, f"Add{kind}Layer")(*arguments, name=kind)
        for slot, tensor in enumerate(inputs):
            info, array = self.made(tensor)
            source = self.network.AddInputLayer(10 + slot, f"x{slot}").GetOutputSlot(0)
            source.SetTensorInfo(info)
            source.Connect(layer.GetInputSlot(slot))
            self.inputs.append((10 + slot, info))
            self.arrays.append(array)
        for slot, tensor in enumerate(outputs):
            info = self.info(*tensor) if isinstance(tensor[0], tuple) else self.info(tensor)
            layer.GetOutputSlot(slot).SetTensorInfo(info)
            layer.GetOutputSlot(slot).Connect(self.network.AddOutputLayer(slot, f"y{slot}").GetInputSlot(0))
            self.outputs.append((slot, self.tensor(info)))

    def tensor(self, info):
        """PyArmNN cannot make a Tensor of booleans, but one of bytes can be relabelled."""
        if info.GetDataType() != self.ann.DataType_Boolean:
            return self.ann.Tensor(info)
        tensor = self.ann.Tensor(self.info(tuple(info.GetShape()), "uint8", 1.0))
        tensor.GetInfo().SetDataType(self.ann.DataType_Boolean)
        return tensor

    def run(self, backends):
        ann = self.ann
        runtime = ann.IRuntime(ann.CreationOptions())
        preferred = [ann.BackendId(name) for name in backends]
        optimized, _ = ann.Optimize(self.network, preferred, runtime.GetDeviceSpec(), ann.OptimizerOptions())
        network_id, _ = runtime.LoadNetwork(optimized)
        runtime.EnqueueWorkload(network_id, ann.make_input_tensors(self.inputs, self.arrays), self.outputs)
        return self.arrays, [array.copy() for array in ann.workload_tensors_to_ndarray(self.outputs)]


CASES = {}


def case(name, kind, inputs, outputs, *constants, **fields):
    """A field that is a function is given the module, to make a value of one of its classes."""

    def build(c):
        values = {key: value(c.ann) if callable(value) else value for key, value in fields.items()}
        c.layer(kind, inputs, outputs, *map(c.constant, constants), **values)

    CASES[name] = build


def custom(build):
    CASES[build.__name__] = build


def u8(shape, scale=0.05, offset=120):
    return shape, "uint8", scale, offset


def s8(shape, scale=0.05, offset=-7):
    return shape, "int8", scale, offset


def positive(*shape):
    return np.linspace(0.3, 4, np.prod(shape), dtype=np.float32).reshape(shape)


def laid_out(layout, n, h, w, c):
    return (n, h, w, c) if layout == NHWC else (n, c, h, w)


# fmt: off
for f in ("Sigmoid", "TanH", "Linear", "ReLu", "BoundedReLu", "SoftReLu", "LeakyReLu", "Abs", "Square"):
    settings = {"Function": f"ActivationFunction_{f}", "A": 0.7, "B": -0.4}
    case(f, "Activation", [(2, 9)], [(2, 9)], **settings)
    case(f"{f}_u8", "Activation", [u8((2, 40))], [u8((2, 40), 0.03, 100)], **settings)
for f, number in (("Elu", 10), ("HardSwish", 11)):
    case(f, "Activation", [(2, 9)], [(2, 9)], Function=number, A=0.7)
case("BoundedReLu_same_scale", "Activation", [s8((99,))], [s8((99,))], Function=4, A=3.3, B=-1.0)
case("Sqrt_activation", "Activation", [positive(7)], [(7,)], Function="ActivationFunction_Sqrt")
for f in ("Abs", "Exp", "Sqrt", "Rsqrt", "Neg"):
    case(f"unary_{f}", "ElementwiseUnary", [positive(2, 5)], [(2, 5)], Operation=f"UnaryOperation_{f}")
case("Floor", "Floor", [(3, 5)], [(3, 5)])
for f in ("Addition", "Subtraction", "Multiplication", "Division", "Maximum", "Minimum", "Prelu"):
    case(f, f, [(2, 3, 4), (1, 3, 1)], [(2, 3, 4)])
    case(f"{f}_u8", f, [u8((2, 3, 4)), u8((1, 3, 4), 0.02, 0)], [u8((2, 3, 4), 0.11, 90)])
for f in ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "NotEqual"):
    sides = [np.float32([[1, 2, 3]]), np.float32([[2], [3]])]
    case(f, "Comparison", sides, [((2, 3), "bool")], Operation=f"ComparisonOperation_{f}")
case("Quantize", "Quantize", [np.float32([-9, -0.25, 0.25, 0.75, 1.3, 99])], [s8((6,), 0.5, 3)])
case("Requantize", "Quantize", [u8((40,))], [s8((40,), 0.07)])
case("Dequantize", "Dequantize", [u8((9,))], [(9,)])

for layout, tag in ((NCHW, "nchw"), (NHWC, "nhwc")):
    def shape(*sizes, layout=layout):
        return laid_out(layout, *sizes)

    at = {"DataLayout": layout}
    window = {"PadLeft": 1, "PadRight": 0, "PadTop": 2, "PadBottom": 1, "StrideX": 2, "StrideY": 1, **at}
    x, biased = shape(2, 6, 7, 3), {"BiasEnabled": True, **window}
    case(f"conv_{tag}", "Convolution2d", [x], [shape(2, 5, 4, 4)], shape(4, 3, 2, 3), (4,), DilationY=2, **biased)
    case(f"conv_u8_{tag}", "Convolution2d", [u8(x)], [u8(shape(2, 7, 4, 4), 0.2)],
         u8(shape(4, 3, 2, 3), 0.01), ((4,), "int32", 0.0005, 0), **biased)
    case(f"depthwise_{tag}", "DepthwiseConvolution2d", [x], [shape(2, 7, 4, 6)], (2, 3, 3, 2), (6,), **biased)
    case(f"depthwise_s8_{tag}", "DepthwiseConvolution2d", [s8(x)], [s8(shape(2, 7, 4, 6), 0.1)],
         s8((2, 3, 3, 2), 0.01, 2), **window)
    case(f"transposed_{tag}", "TransposeConvolution2d", [shape(1, 6, 7, 3)], [shape(1, 5, 13, 4)],
         shape(4, 3, 2, 3), (4,), **biased)
    pool = {"PoolWidth": 3, "PoolHeight": 3, **window, "PadTop": 1, "StrideY": 2}
    for f in ("Max", "Average", "L2"):
        kind = {"PoolType": f"PoolingAlgorithm_{f}", **pool}
        for method in (0, 1):
            case(f"pool_{f}_{method}_{tag}", "Pooling2d", [x], [shape(2, 3, 3, 3)], PaddingMethod=method, **kind)
            case(f"pool_ceiling_{f}_{method}_{tag}", "Pooling2d", [x], [shape(2, 4, 4, 3)],
                 PaddingMethod=method, OutputShapeRounding=1, **kind)
        case(f"pool_u8_{f}_{tag}", "Pooling2d", [u8(x)], [u8(shape(2, 3, 3, 3))], **kind)
    case(f"pool_global_{tag}", "Pooling2d", [x], [shape(2, 1, 1, 3)], PoolType=1, PoolWidth=7, PoolHeight=6, **at)
    case(f"pool_dropped_window_{tag}", "Pooling2d", [shape(1, 4, 4, 1)], [shape(1, 2, 2, 1)], PoolType=1, PoolWidth=2,
         PoolHeight=2, StrideX=2, StrideY=2, PadRight=1, PadBottom=1, OutputShapeRounding=1, PaddingMethod=0, **at)
    case(f"batch_norm_{tag}", "BatchNormalization", [x], [x], (3,), positive(3), (3,), (3,), Eps=0.01, **at)
    case(f"instance_norm_{tag}", "InstanceNormalization", [x], [x], Gamma=1.5, Beta=0.2, Eps=0.01, **at)
    case(f"l2_norm_{tag}", "L2Normalization", [x], [x], **at)
    for channel in (0, 1) if layout == NCHW else (0,):  # Arm NN's Within ignores the layout
        case(f"response_{channel}_{tag}", "Normalization", [x], [x],
             NormChannelType=channel, NormSize=3, Alpha=0.3, Beta=0.75, K=2.0, **at)
    for method in (0, 1):
        size = {"Method": method, "TargetWidth": 10, "TargetHeight": 4, **at}
        case(f"resize_{method}_{tag}", "Resize", [x], [shape(2, 4, 10, 3)], **size)
        case(f"resize_corners_{method}_{tag}", "Resize", [x], [shape(2, 4, 10, 3)], AlignCorners=True, **size)
    case(f"resize_centres_{tag}", "Resize", [u8(x)], [u8(shape(2, 4, 10, 3))],
         **{**size, "Method": 0, "HalfPixelCenters": True})
    case(f"space_to_depth_{tag}", "SpaceToDepth", [shape(1, 4, 6, 2)], [shape(1, 2, 3, 8)], BlockSize=2, **at)
    case(f"depth_to_space_{tag}", "DepthToSpace", [shape(1, 2, 3, 8)], [shape(1, 4, 6, 2)], BlockSize=2, **at)
    case(f"space_to_batch_{tag}", "SpaceToBatchNd", [shape(1, 3, 5, 2)], [shape(6, 2, 2, 2)],
         BlockShape=[2, 3], PadList=[(1, 0), (0, 1)], **at)
    case(f"batch_to_space_{tag}", "BatchToSpaceNd", [shape(6, 2, 2, 2)], [shape(1, 3, 5, 2)],
         BlockShape=[2, 3], Crops=[(1, 0), (0, 1)], **at)

case("dense", "FullyConnected", [(2, 1, 2, 3)], [(2, 4)], (6, 4), (4,), BiasEnabled=True)
case("dense_transposed", "FullyConnected", [(2, 6)], [(2, 4)], (4, 6), TransposeWeightMatrix=True)
case("dense_u8", "FullyConnected", [u8((2, 6))], [u8((2, 4), 0.1)], u8((6, 4), 0.01), ((4,), "int32", 0.0005, 0),
     BiasEnabled=True)
for f in ("Softmax", "LogSoftmax"):
    case(f, f, [(2, 3, 4)], [(2, 3, 4)], Beta=0.6)
case("Softmax_u8", "Softmax", [u8((2, 9))], [u8((2, 9), 1 / 256, 0)], Beta=1.0)
case("LogSoftmax_axis", "LogSoftmax", [(2, 3, 4)], [(2, 3, 4)], Axis=1)
case("Mean", "Mean", [(2, 3, 4)], [(2, 1, 1)], Axis=[1, 2], KeepDims=True)
case("Mean_of_all", "Mean", [(2, 3, 4)], [(1,)], KeepDims=False)
case("Mean_u8", "Mean", [u8((2, 3, 4))], [u8((2, 4), 0.03)], Axis=[1])
for number in (0, 1):
    case(f"ArgMinMax_{number}", "ArgMinMax", [(2, 5, 3)], [((2, 3), "int32")], Function=number, Axis=1)
case("Reshape", "Reshape", [(2, 6)], [(3, 4)], TargetShape=lambda ann: ann.TensorShape((3, 4)))
case("Permute", "Permute", [(2, 3, 4, 5)], [(2, 5, 3, 4)], DimMappings=lambda ann: ann.PermutationVector((0, 2, 3, 1)))
case("Pad", "Pad", [(2, 3)], [(3, 6)], PadList=[(1, 0), (1, 2)], PadValue=1.5)
case("Pad_u8", "Pad", [u8((2, 3))], [u8((3, 6))], PadList=[(1, 0), (1, 2)], PadValue=7.0)
case("Slice", "Slice", [(3, 4, 5)], [(2, 1, 3)], Begin=[1, 2, 0], Size=[2, 1, 3])
case("StridedSlice", "StridedSlice", [(3, 4, 5)], [(2, 2)], Begin=[0, 1, 4], End=[3, 2, 0], Stride=[2, 1, -2],
     BeginMask=1, ShrinkAxisMask=2)
case("Stack", "Stack", [(2, 3), (2, 3)], [(2, 2, 3)], Axis=1, NumInputs=2,
     InputShape=lambda ann: ann.TensorShape((2, 3)))
case("Gather", "Gather", [(5, 3), np.int32([[4, 0], [2, 2]])], [(2, 2, 3)], Axis=0)
case("Fill", "Fill", [np.int32([2, 3])], [(2, 3)], Value=2.5)
case("Constant", "Constant", [], [(2, 3)], (2, 3))
for regular in (False, True):
    anchors = np.float32([[0.5, 0.5, 1, 1]] * 3 + [[0.5, 10.5, 1, 1]] * 2 + [[0.5, 100.5, 1, 1]])
    scores = np.random.RandomState(3).rand(1, 6, 3).astype(np.float32)
    case(f"detection_{regular}", "DetectionPostProcess", [(1, 6, 4), scores], [(1, 3, 4), (1, 3), (1, 3), (1,)],
         anchors, MaxDetections=3, DetectionsPerClass=2, NmsIouThreshold=0.5, NumClasses=2, UseRegularNms=regular,
         ScaleX=10.0, ScaleY=9.0, ScaleW=5.0, ScaleH=4.0)
# fmt: on


@custom
def concatenation(c):
    shapes = [(2, 1, 4), (2, 3, 4)]
    descriptor = c.ann.CreateDescriptorForConcatenation([c.ann.TensorShape(shape) for shape in shapes], 1)
    c.layer("Concat", [u8(shapes[0]), u8(shapes[1], 0.02, 9)], [u8((2, 4, 4))], descriptor)


@custom
def splitter(c):
    descriptor = c.ann.SplitterDescriptor(2, 2)
    for view, (start, size) in enumerate([(0, 2), (2, 3)]):
        descriptor.SetViewOriginCoord(view, 1, start)
        descriptor.SetViewSize(view, 0, 3)
        descriptor.SetViewSize(view, 1, size)
    c.layer("Splitter", [(3, 5)], [(3, 2), (3, 3)], descriptor)


def lstm(c, full):
    units, shown = 4, 3 if full else 4
    shapes = {}
    for gate in ("Input", "Forget", "Cell", "Output")[not full :]:
        shapes[f"InputTo{gate}Weights"], shapes[f"RecurrentTo{gate}Weights"] = (units, 5), (units, shown)
        shapes["CellBias" if gate == "Cell" else f"{gate}GateBias"] = (units,)
        if full:
            shapes[f"{gate}LayerNormWeights"] = (units,)
            shapes.update({} if gate == "Cell" else {f"CellTo{gate}Weights": (units,)})
    shapes.update({"ProjectionWeights": (shown, units), "ProjectionBias": (shown,)} if full else {})
    parameters, c.weights = c.ann.LstmInputParams(), {name: c.constant(shape) for name, shape in shapes.items()}
    for name, tensor in c.weights.items():
        setattr(parameters, f"m_{name}", tensor)
    extras = dict.fromkeys(("PeepholeEnabled", "ProjectionEnabled", "LayerNormEnabled"), full)
    outputs = [(2, units * (3 + full)), (2, shown), (2, units), (2, shown)]
    inputs = [(2, 5), (2, shown), (2, units)]
    c.layer(
        "Lstm", inputs, outputs, parameters, ActivationFunc=4, CifgEnabled=not full, ClippingThresCell=0.9, **extras
    )


CASES["lstm_coupled"] = lambda c: lstm(c, False)
CASES["lstm_full"] = lambda c: lstm(c, True)


def run_case(ann, name, backends=("CpuRef",), save=lambda network, name: None):
    """The inputs and the outputs."""
    case = Case(ann, name)
    CASES[name](case)
    save(case.network, name)
    return case.run(backends)


def main(ann, save):
    return {name: run_case(ann, name, save=save) for name in CASES}
