# Trains on at most 8 digits and adds any number of them: the masks line the digits up, and there are no positions.
format_version: 3
task: arithmetic
model:
  d_model: 64
  encoder_layers: 1
  decoder_layers: 1  # a second one would widen the field beyond what `maskdec prove` sweeps in a minute
  num_attention_heads: 4
  ffn_dim: 128
  positions: none
  offset_bias: true
  # The `+` gives a head something to look at where a digit is missing.
  encoder_pattern: Place(before=0, after=0) | Global(tokens="+", sees_all=False)
  decoder_pattern: Window(before=1, after=0)
  cross_pattern: Place(before=1, after=0) | Global(tokens="+", sees_all=False)
  max_source_length: 1000000
  warn_on_long_input: false
tokenizer:
  reverse: true
data:
  operators: "+"
  min_digits: 1
  max_digits: 8
  carry_share: 0.3
training:
  steps: 1500
  batch_size: 64
  optimizer: muon
  muon_learning_rate: 0.01
  learning_rate: 0.005
  weight_decay: 0.1
  warmup_steps: 50
  evaluate_every: 250
