# The classic encoder-decoder: sinusoidal positions, the pad, causal and cross masks, digits in written order.
format_version: 3
task: arithmetic
model:
  d_model: 64
  encoder_layers: 2
  decoder_layers: 2
  num_attention_heads: 4
  ffn_dim: 128
data:
  operators: "+"
  min_digits: 1
  max_digits: 3
  carry_share: 0.2
training:
  steps: 1500
  batch_size: 96
  optimizer: muon
  muon_learning_rate: 0.01
  learning_rate: 0.005
  weight_decay: 0.1
  warmup_steps: 50
  evaluate_every: 250
