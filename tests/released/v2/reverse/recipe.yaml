format_version: 2
task: reverse
seed: 0
model:
  d_model: 24
  encoder_layers: 1
  decoder_layers: 1
  num_attention_heads: 4
  ffn_dim: 32
  dropout: 0.0
  pre_norm: true
  positions: none
  learned_positions: 512
  place_embeddings: 0
  counters:
    remaining: Count(from_end=True)
  encoder_pattern: Window(before=0, after=0)
  decoder_pattern: Window(before=0, after=0)
  cross_pattern: At(remaining="position")
  segment_token_id: null
  offset_bias: false
  encoder_bias: null
  decoder_bias: null
  cross_bias: null
  initial_offset_bias: random
  max_source_length: 100000
  row_for_each_token_before: null
  max_working_length: 2100000
  warn_on_long_input: false
tokenizer:
  reverse: false
data:
  symbols: ''
  source_separator: null
  target_separator: null
  validation_size: 500
  test_size: 500
  min_length: 1
  max_length: 10
training:
  steps: 200
  batch_size: 32
  accumulation: 1
  max_tokens: 16384
  optimizer: muon
  learning_rate: 0.01
  muon_learning_rate: 0.02
  weight_decay: 0.01
  warmup_steps: 10
  schedule: linear
  max_grad_norm: 1.0
  label_smoothing: 0.0
  consistency: 0.0
  sorted_batches: 1
  precision: fp32
  log_every: 20
  evaluate_every: 100
  checkpoint_every: 500
  keep: best
  patience: null
  start_from: null
  trackers: []
