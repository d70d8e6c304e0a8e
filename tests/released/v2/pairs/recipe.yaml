format_version: 2
task: pairs
seed: 0
model:
  d_model: 24
  encoder_layers: 2
  decoder_layers: 2
  num_attention_heads: 4
  ffn_dim: 32
  dropout: 0.2
  pre_norm: true
  positions: rotary
  learned_positions: 512
  place_embeddings: 0
  counters: null
  encoder_pattern: null
  decoder_pattern: null
  cross_pattern: null
  segment_token_id: null
  offset_bias: false
  encoder_bias: Window(before=3, after=3)
  decoder_bias: Window(before=3, after=0)
  cross_bias: Window(before=6, after=6)
  initial_offset_bias: near
  max_source_length: 4096
  row_for_each_token_before: null
  max_working_length: 2100000
  warn_on_long_input: true
tokenizer:
  reverse: false
data:
  source_column: null
  target_column: null
  feature_column: null
  header: null
  delimiter: null
  encoding: utf-8
  skip_rows: 0
  format: null
  train: words.tsv
  validation: null
  test: null
  mix: null
  corrections: null
  validation_share: 0.1
  source_separator: null
  target_separator: null
  feature_separator: ;
  normalization: NFD
training:
  steps: 200
  batch_size: 32
  accumulation: 1
  max_tokens: 16384
  optimizer: muon
  learning_rate: 0.005
  muon_learning_rate: 0.02
  weight_decay: 0.2
  warmup_steps: 100
  schedule: linear
  max_grad_norm: 1.0
  label_smoothing: 0.1
  consistency: 1.0
  sorted_batches: 8
  precision: auto
  log_every: 20
  evaluate_every: 10
  checkpoint_every: 500
  keep: best
  patience: null
  start_from: null
  trackers: []
