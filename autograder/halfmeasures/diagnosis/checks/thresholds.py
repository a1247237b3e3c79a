"""The numbers that decide a conclusion, with its reason.

The numbers that decide when one value has parted from its shadow are in `measure/origins.py`,
and those for the outputs of inference in `measure/outputs.py`.
"""

# Wrong values in the forward pass.
GRADIENT_OFF = 0.3
"""A layer's gradient is harmed at this relative error. Sound 16-bit steps are a few percent off."""
CERTAIN_OFF = 0.1
"""A wrong index or an overflow needs less, since ordinary rounding causes neither."""
CURED = 1 / 3
"""The control must leave at most this share of the error. In a chaotic network it leaves most."""
ALL_BUT_MERGED = 0.5
"""Near a good fit gradients are mostly noise, so later on the rounding must be this coarse."""

# Gradients that flush to 0.
SOME_FLUSHED = 0.1
"""This share of an array's values must have become 0. A chaotic network only changes them."""
STARVED_SHARE = 0.25
"""Starving this share of the weights is a fault. Fewer count only while the loss stalls."""
NEGLIGIBLE_GRADIENT = 1e-12
"""A gradient this small moves no weight in float32 either: optimizers' epsilons are far larger."""

# The loss, as a share of where it began.
STALLED = 0.8
UNFINISHED = 0.25
FITTED = 0.05
"""With this little loss left, updates and gradients that are lost no longer matter."""
EXPLODED = 30
"""A loss that grows to this many times its start has diverged, and then anything overflows."""

# Loss scaling.
COLLAPSED_SCALE = 2.0**-8
"""A dynamic loss scale this low has been halved for a fault that no scale cures."""
STUCK_SKIPS = 8
"""A working scaler lowers its scale at every skip, or at every few. This many in a row is stuck."""
SCALE_DEPENDENCE = 1.5
"""Scales are powers of 2, so in float32 a sound step is exactly the same at any of them."""
UNUSED_GRADIENT = 1e-3
"""A gradient this small beside the largest is rounding noise, and is not compared."""
BEYOND_CLIPPING = 1000
"""No clipping shrinks a gradient by this factor, unless it was given scaled gradients."""
SMALLEST_SCALE = 4
"""A smaller factor is taken for a loss weight."""
LARGE_FACTOR = 16
SCALE_BY_HAND = 64
"""In a run that diverges, a factor of this size on the loss is taken for a loss scale."""
MATCH = 0.02
"""The tolerance within which an error in the gradient's size is the scale itself."""
USELESS_NORM = 0.05
"""Clipping leaves gradients of a useful size. A norm below this is not one."""

# The optimizer's own arithmetic.
STEP_TOO_LONG = 25
"""With float16 state, Adam's steps are up to 18 times float32's at epsilon 1e-5, which trains
well, and hundreds of times at 1e-7, which does not."""
STEP_TOO_SHORT = 0.25

# Updates that round away.
HALF = 0.5
MOSTLY = 0.8
ALMOST_ALL = 0.95
PROGRESS_KEPT = 0.5
"""Frozen weights do harm if the step lowers the loss by less than this share of float32's.
A model may learn well around a few, such as a normalisation's gains."""
NOTICEABLE_DECAY = 5e-5
"""Weight decay below this rate a step would take tens of thousands of steps to show."""
DECAY_OVERDUE = 2
"""Where the whole run was seen, lost decay counts if it would have shrunk weights this much."""
FAR_FROM_TARGET = 0.45
OFF_TARGET = 0.15
"""How far from its target a running average may stop: the first by its rate alone, and the second
once it has been seen to stand still."""

# Casts to float8.
RANGE_IN_USE = 1 / 8
"""A tensor whose largest value reaches this share of the format's has a scale that fits it."""
