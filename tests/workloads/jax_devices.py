"""Finds the other processes by the launcher's variables alone."""

import jax

jax.distributed.initialize()
print("process", jax.process_index(), "sees", jax.device_count())
jax.distributed.shutdown()
