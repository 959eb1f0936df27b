"""What a function is being traced for."""

import jax

# The `.value` of each is true while tracing for:
for_cpu = jax.make_user_context(False)  # a CPU
unbatched = jax.make_user_context(False)  # a CPU's seed that has its tile to itself
in_turns = jax.make_user_context(False)  # a CPU's seeds that take a branch one at a time
in_gpu_scan = jax.make_user_context(False)  # a round of an accelerator's scan
in_gpu_kernel = jax.make_user_context(False)  # the fused GPU kernel


def loops_are_cheap() -> bool:
    """Elsewhere, an accelerator waits for the host to read the test of a loop of unknown length."""
    return for_cpu.value or in_gpu_kernel.value
