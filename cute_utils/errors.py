"""The exceptions that cute_utils raises. A wrong kind of argument is a plain `TypeError`."""


class CuteUtilsError(Exception):
    """The base of every error that is particular to cute_utils.

    >>> issubclass(cu.LayoutError, cu.CuteUtilsError)
    True
    """


class StructureError(CuteUtilsError, ValueError):
    """Nested tuples do not have the structure that an operation needs.

    >>> cu.transform_leaf(max, (1, 2), (1, 2, 3))
    Traceback (most recent call last):
    cute_utils.errors.StructureError: ...
    """


class LayoutError(CuteUtilsError, ValueError):
    """An operation has no correct result for its operands.

    >>> cu.composition(cu.Layout((4, 4), (4, 1)), cu.Layout(4, 3))
    Traceback (most recent call last):
    cute_utils.errors.LayoutError: ...
    """


class DeviceAssertionError(CuteUtilsError, AssertionError):
    """A `device_assert` failed, when it was traced or in a recorded run.

    >>> cu.device_assert(1 > 2, "never")
    Traceback (most recent call last):
    cute_utils.errors.DeviceAssertionError: ...
    """


class BarrierTimeout(DeviceAssertionError):
    """Warps waited on an mbarrier for longer than their time-out.

    >>> issubclass(cu.BarrierTimeout, cu.DeviceAssertionError)
    True
    """
