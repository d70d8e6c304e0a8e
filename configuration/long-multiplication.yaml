# Trains on at most 8 digits and multiplies any two whole numbers, with a row of working for each digit of b.
format_version: 3
task: multiplication
model:
  d_model: 96
  encoder_layers: 0
  decoder_layers: 1
  num_attention_heads: 4
  ffn_dim: 512
  positions: none
  counters:
    operand: Count("*")  # the text is reversed, so b is operand 0
    rank: Count(since="*", from_end=True)  # a digit's distance from its number's highest
    row: Count("<row>")
    column: Count(since="<row>")
  # <bos> and the `*` give a head something to look at where nothing stands above, or a digit is missing.
  decoder_pattern: At(column="column", row="row-1") | Global(first=1, sees_all=False)
  cross_pattern: At(place="column", operand=1) | At(rank="row", operand=0) | Global(tokens="*", sees_all=False)
  offset_bias: true
  max_source_length: 1000000
  row_for_each_token_before: "*"
  warn_on_long_input: false
tokenizer:
  reverse: true
data:
  min_digits: 1
  max_digits: 8
  carry_share: 0.4
  test_size: 500
training:
  steps: 6000
  batch_size: 24
  sorted_batches: 16
  optimizer: muon
  muon_learning_rate: 0.01
  learning_rate: 0.005
  weight_decay: 0.1
  warmup_steps: 50
  evaluate_every: 1000
  checkpoint_every: 1000
