"""The devices that GpuAcc can compile for. Running needs only a driver; compiling for CUDA needs NVRTC too."""

from strop.errors import Unavailable
from strop.runtime.gpu import drivers
from strop.runtime.gpu.drivers import Survey
from strop.runtime.gpu.drivers.protocol import Device


def survey(driver: str) -> Survey:
    found = drivers.survey(driver)
    if driver != "cuda" or not found.devices:
        return found
    try:
        return Survey(_within_nvrtc(found.devices))
    except Unavailable as error:
        return Survey((), str(error))


def open_device(address: str | None) -> Device:
    return drivers.open_device(address, survey)


def identity(device: Device) -> str:
    """The device, its driver and its compiler."""
    if device.target.language != "cuda":
        return device.identity
    from strop.backends.gpu import nvrtc

    return f"{device.identity}; NVRTC {nvrtc.version()}"


def _within_nvrtc(devices: tuple[Device, ...]) -> tuple[Device, ...]:
    from strop.backends.gpu import nvrtc
    from strop.runtime.gpu.drivers.cuda import CudaDevice

    assert isinstance(devices[0], CudaDevice)
    compiler, major = nvrtc.version(), devices[0].version // 1000
    if major < int(compiler.partition(".")[0]):
        cure = "update it" + ", or pip install 'strop[cuda12]'" * (major == 12)
        raise Unavailable(f"the NVIDIA driver is for CUDA {major}, too old for NVRTC {compiler}; {cure}")
    if not (usable := tuple(device for device in devices if nvrtc.supports(device.target.capability))):
        raise Unavailable(
            f"NVRTC {compiler} compiles for none of this machine's NVIDIA devices; use OpenCL, or pip install "
            "'strop[cuda12]' for a compute capability from 5.0 to 7.2"
        )
    return usable
