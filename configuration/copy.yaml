# Trains on at most 10 letters and copies any number of them: step i sees letter i, and past the end it sees none.
format_version: 3
task: copy
model:
  d_model: 32
  encoder_layers: 1
  decoder_layers: 1
  num_attention_heads: 4
  ffn_dim: 64
  positions: none
  encoder_pattern: Window(before=0, after=0)
  decoder_pattern: Window(before=0, after=0)
  cross_pattern: Window(before=0, after=0)
  max_source_length: 100000
  warn_on_long_input: false
data:
  max_length: 10
training:
  steps: 100
  batch_size: 32
  optimizer: muon
  learning_rate: 0.01
  warmup_steps: 10
  evaluate_every: 100
