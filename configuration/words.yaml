# Pairs that read left to right: maskdec train words --data.train FILE --output DIR. `auto` follows the number of pairs.
format_version: 3
task: words
model:
  d_model: auto
  ffn_dim: auto
  dropout: auto
  encoder_layers: auto
  decoder_layers: auto
  num_attention_heads: 4
  # The source is `<bos> letters <eos> tags`, and the decoder writes each letter's symbols and then <step>.
  counters:
    head: Count("<step>")
    run: Count(since="<step>")
    copies: Count("<unk>", since="<step>")
    part: Count("<eos>")
  # A window around the head, which the model itself moves, and the tags.
  cross_pattern: At(position="head+1", before=2, after=2) | At(part=1)
  encoder_pattern: Window(before=4, after=4) | At(part=1)
  decoder_pattern: Window(before=6, after=0)
  # The offsets' biases are all that it knows of order, so a long word is no stranger than a short one.
  positions: none
  offset_bias: true
  null_key: false  # <bos> and <eos> show where a window leaves the word
  initial_offset_bias: near
  warn_on_long_input: false
data:
  train: null
training:
  steps: auto
  batch_size: auto
  evaluate_every: auto
  weight_decay: auto
  warmup_steps: 40
  optimizer: muon
  muon_learning_rate: 0.015
  learning_rate: 0.005
  label_smoothing: 0.1
  sorted_batches: 8
  keep: last  # a few hundred validation words would pick a worse checkpoint by chance
  precision: auto
