"""The training run is judged on the held-out digits."""

from halfmeasures.judges import held_out

inputs, metric = held_out.digit_inputs, held_out.accuracy
