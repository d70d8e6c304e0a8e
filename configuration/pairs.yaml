# Your own pairs: maskdec train pairs --data.train FILE --output DIR. `auto` follows the number of pairs.
format_version: 2
task: pairs
model:
  d_model: auto
  ffn_dim: auto
  dropout: auto
  encoder_layers: 2
  decoder_layers: 2
  num_attention_heads: 4
  positions: rotary
  # Every key stays visible (Strided(1)), but each offset in a window has a bias of its own, which starts out local.
  offset_bias: true
  initial_offset_bias: near
  encoder_pattern: Window(before=3, after=3) | Strided(1)
  decoder_pattern: Window(before=3, after=0) | Strided(1)
  cross_pattern: Window(before=6, after=6) | Strided(1)
training:
  steps: auto
  batch_size: auto
  evaluate_every: auto
  optimizer: muon
  muon_learning_rate: 0.02
  learning_rate: 0.005
  weight_decay: 0.2
  label_smoothing: 0.1
  consistency: 1.0
  sorted_batches: 8
  precision: auto
