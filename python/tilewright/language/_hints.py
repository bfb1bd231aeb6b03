"""What cannot change a program's result, and is left to the compiler."""

from tilewright.language._values import Scalar


def use_swizzle(panel_size: int, order: str = "row", enable: bool = True) -> None:
    """Asks for an order of blocks. The compiler derives one from the kernel's copies."""


def assume(cond: Scalar) -> None:
    """A promise that the compiler does not rely on."""


def disable_warp_group_reg_alloc() -> None:
    """A wish about registers, as are the three below. The compiler shares them out itself."""


def no_set_max_nreg() -> None: ...


def annotate_producer_reg_dealloc(reg_count: int = 24) -> None: ...


def annotate_consumer_reg_alloc(reg_count: int = 240) -> None: ...


def warpgroup_fence_operand(
    buffer_or_ptr: object, offset: Scalar = 0, num_regs: Scalar | None = None, dtype: object = None
) -> None:
    """Keeps registers in place around a wgmma. The compiler does so wherever it is needed."""


def pdl_sync() -> None:
    """Waits for the kernel before this one, as every kernel has done already."""


def pdl_trigger() -> None:
    """Triggers programmatic dependent launch, as every kernel does by itself."""
