format_version: 3
task: arithmetic
seed: 0
model:
  d_model: 64
  encoder_layers: 1
  decoder_layers: 1
  num_attention_heads: 4
  ffn_dim: 128
  dropout: 0.0
  pre_norm: true
  positions: none
  learned_positions: 512
  place_embeddings: 0
  counters: null
  encoder_pattern: Place(before=0, after=0) | Global(tokens="+", sees_all=False)
  decoder_pattern: Window(before=1, after=0)
  cross_pattern: Place(before=1, after=0) | Global(tokens="+", sees_all=False)
  segment_token_id: null
  null_key: null
  offset_bias: true
  encoder_bias: null
  decoder_bias: null
  cross_bias: null
  initial_offset_bias: random
  max_source_length: 1000000
  row_for_each_token_before: null
  max_working_length: 2100000
  warn_on_long_input: false
tokenizer:
  reverse: true
data:
  operators: +
  min_digits: 1
  max_digits: 8
  max_factor_digits: null
  carry_share: 0.3
  train_size: null
  validation_size: 1000
  test_size: 1000
  exclude: null
training:
  steps: 1500
  batch_size: 64
  accumulation: 1
  max_tokens: 16384
  optimizer: muon
  learning_rate: 0.005
  muon_learning_rate: 0.01
  weight_decay: 0.1
  warmup_steps: 50
  schedule: linear
  max_grad_norm: 1.0
  label_smoothing: 0.0
  consistency: 0.0
  sorted_batches: 1
  precision: fp32
  log_every: 20
  evaluate_every: 250
  checkpoint_every: 500
  keep: best
  patience: null
  start_from: null
  trackers: []
