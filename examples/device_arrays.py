"""NumPy arrays in GPU memory through the CUDA driver alone, so the examples need no PyTorch."""

import ctypes
import weakref

import cutlass.cute as cute
import numpy as np
from cuda.bindings import driver
from cutlass.cute.runtime import from_dlpack


def check(result):
    """The value that a driver call returned, or an exception with the error's name."""
    error, *values = result
    if error != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"CUDA error: {error.name}")
    return values[0] if values else None


def why_no_hopper():
    """Why a Hopper kernel cannot be launched here, or None if it can."""
    try:
        check(driver.cuInit(0))
    except RuntimeError:
        return "no CUDA driver or GPU was found"
    major = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
    if check(driver.cuDeviceGetAttribute(major, 0)) != 9:
        return "GPU 0 is not a Hopper card"
    return None


def use_gpu():
    """Make GPU 0 current in this thread."""
    check(driver.cuInit(0))
    check(driver.cuCtxSetCurrent(check(driver.cuDevicePrimaryCtxRetain(0))))


def synchronize():
    """Wait for the GPU. This also delivers what its kernels printed."""
    check(driver.cuCtxSynchronize())


class DeviceArray:
    """A copy of a NumPy array on the GPU. Give `.tensor` to a jit function; read `.numpy()`."""

    def __init__(self, array):
        use_gpu()
        self._host = np.array(array, order="C")
        self.address = int(check(driver.cuMemAlloc(max(self._host.nbytes, 1))))
        weakref.finalize(self, driver.cuMemFree, self.address)
        check(driver.cuMemcpyHtoD(self.address, self._host.ctypes.data, self._host.nbytes))

    def __dlpack__(self, **_):
        # NumPy writes the DLTensor; only its first two fields, the data and the device, differ.
        capsule = self._host.__dlpack__()
        get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        fields = get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        ctypes.c_uint64.from_address(fields).value = self.address
        (ctypes.c_int32 * 2).from_address(fields + 8)[:] = self.__dlpack_device__()
        return capsule

    def __dlpack_device__(self):
        return (2, 0)  # CUDA, device 0

    @property
    def tensor(self) -> cute.Tensor:
        """The array as a CuTe tensor. It is valid for as long as this object lives."""
        return from_dlpack(self, assumed_align=16)

    def numpy(self):
        """What the GPU holds now."""
        synchronize()
        result = np.empty_like(self._host)
        check(driver.cuMemcpyDtoH(result.ctypes.data, self.address, result.nbytes))
        return result
