# Addition and subtraction of up to 5 digits and multiplication of up to 2, in one model with the plain masks.
format_version: 3
task: arithmetic
model:
  d_model: 96
  encoder_layers: 2
  decoder_layers: 3
  num_attention_heads: 6
  ffn_dim: 256
  place_embeddings: 7
tokenizer:
  reverse: true
data:
  operators: "+--***"  # drawn evenly from this text: the harder an operation, the more practice it gets
  min_digits: 1
  max_digits: 5
  max_factor_digits: 2
  carry_share: 0.3
  validation_size: 2000
  test_size: 4000
training:
  steps: 7000
  batch_size: 128
  optimizer: muon
  muon_learning_rate: 0.01
  learning_rate: 0.005
  weight_decay: 0.15
  warmup_steps: 100
  evaluate_every: 500
  checkpoint_every: 1000
