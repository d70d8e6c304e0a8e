format_version: 2
task: words
seed: 0
model:
  d_model: 24
  encoder_layers: 2
  decoder_layers: 1
  num_attention_heads: 4
  ffn_dim: 32
  dropout: 0.2
  pre_norm: true
  positions: none
  learned_positions: 512
  place_embeddings: 0
  counters:
    head: Count("<step>")
    run: Count(since="<step>")
    part: Count("<eos>")
  encoder_pattern: Window(before=4, after=4) | At(part=1)
  decoder_pattern: Window(before=6, after=0)
  cross_pattern: At(position="head+1", before=2, after=2) | At(part=1)
  segment_token_id: null
  offset_bias: true
  encoder_bias: null
  decoder_bias: null
  cross_bias: null
  initial_offset_bias: near
  max_source_length: 4096
  row_for_each_token_before: null
  max_working_length: 2100000
  warn_on_long_input: false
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
  muon_learning_rate: 0.015
  weight_decay: 0.5
  warmup_steps: 40
  schedule: linear
  max_grad_norm: 1.0
  label_smoothing: 0.1
  consistency: 0.0
  sorted_batches: 8
  precision: auto
  log_every: 20
  evaluate_every: 50
  checkpoint_every: 500
  keep: last
  patience: null
  start_from: null
  trackers: []
