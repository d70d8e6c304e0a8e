# Trains on at most 8 digits and subtracts any two whole numbers. One row compares them, and the next one subtracts.
format_version: 3
task: subtraction
model:
  d_model: 96
  encoder_layers: 0
  decoder_layers: 1
  num_attention_heads: 12  # with 8, and a width of 64, one seed in three still made mistakes
  ffn_dim: 256
  positions: none
  counters:
    operand: Count("-")  # the text is reversed, so b is operand 0
    row: Count(["<a-b>", "<b-a>"])
    column: Count(since=["<a-b>", "<b-a>"])
  decoder_pattern: At(column=0, row="row")
  # The `-` gives a head something to look at where a digit is missing.
  cross_pattern: >-
    At(place="column", operand=0, before=1) | At(place="column", operand=1, before=1)
    | Global(tokens="-", sees_all=False)
  offset_bias: true
  max_source_length: 1000000
  warn_on_long_input: false
tokenizer:
  reverse: true
data:
  min_digits: 1
  max_digits: 8
  carry_share: 0.3
training:
  steps: 3000
  batch_size: 48
  sorted_batches: 4
  optimizer: muon
  muon_learning_rate: 0.01
  learning_rate: 0.005
  weight_decay: 0.1
  warmup_steps: 50
  evaluate_every: 250
