"""ONNX Runtime's exception classes. Each is also a `strop.Error`."""

from strop.errors import Error, InvalidModel, NotAModel, Unavailable, Unsupported

__all__ = [
    "DeviceReset", "EPFail", "EngineError", "Fail", "InvalidArgument", "InvalidGraph", "InvalidProtobuf",
    "ModelLoadCanceled", "ModelLoaded", "ModelRequiresCompilation", "NoModel", "NoSuchFile", "NotFound",
    "NotImplemented", "RuntimeException",
]  # fmt: skip


class _Status(Error):
    """An error whose text begins with its status code, as ONNX Runtime's do."""

    status = ""

    def __str__(self) -> str:
        return f"[ONNXRuntimeError] : {self.status} : {super().__str__()}"


class Fail(_Status):
    status = "1 : FAIL"


class InvalidArgument(_Status):
    status = "2 : INVALID_ARGUMENT"


class NoSuchFile(_Status):
    status = "3 : NO_SUCHFILE"


class NoModel(_Status):
    status = "4 : NO_MODEL"


class EngineError(_Status):
    status = "5 : ENGINE_ERROR"


class RuntimeException(_Status):
    status = "6 : RUNTIME_EXCEPTION"


class InvalidProtobuf(_Status):
    status = "7 : INVALID_PROTOBUF"


class ModelLoaded(_Status):
    status = "8 : MODEL_LOADED"


class NotImplemented(_Status):
    status = "9 : NOT_IMPLEMENTED"


class InvalidGraph(_Status):
    status = "10 : INVALID_GRAPH"


class EPFail(_Status):
    status = "11 : EP_FAIL"


class ModelLoadCanceled(_Status):
    status = "12 : MODEL_LOAD_CANCELED"


class ModelRequiresCompilation(_Status):
    status = "13 : MODEL_REQUIRES_COMPILATION"


class NotFound(_Status):
    status = "14 : NOT_FOUND"


class DeviceReset(_Status):
    status = "15 : DEVICE_RESET"


def translated(error: Error, invalid: type[_Status] = Fail) -> Error:
    """A refusal of Strop's as ONNX Runtime's nearest class. `invalid` is the class for a model that breaks a rule."""
    if isinstance(error, _Status):
        return error
    kinds = (
        (Unsupported, NotImplemented),
        (Unavailable, EPFail),
        (NotAModel, InvalidProtobuf),
        (InvalidModel, invalid),
    )
    return next((ours for theirs, ours in kinds if isinstance(error, theirs)), InvalidArgument)(str(error))


def not_honoured(what: str, cure: str) -> Error:
    return NotImplemented(f"Strop cannot honour {what}, which would change the results; {cure}")
