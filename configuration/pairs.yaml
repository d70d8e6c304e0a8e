# Your own pairs: maskdec train pairs --data.train FILE --output DIR. `auto` follows the number of pairs.
format_version: 3
task: pairs
model:
  d_model: auto
  ffn_dim: auto
  dropout: auto
  encoder_layers: 2
  decoder_layers: 2
  num_attention_heads: 4
  positions: rotary
  # Nothing is hidden, but each offset in these windows has a learned bias, which starts out local.
  encoder_bias: Window(before=3, after=3)
  decoder_bias: Window(before=3, after=0)
  cross_bias: Window(before=6, after=6)
  initial_offset_bias: near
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
