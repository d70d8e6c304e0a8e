format_version: 3
task: calculator
seed: 0
model:
  d_model: 96
  encoder_layers: 0
  decoder_layers: 1
  num_attention_heads: 6
  ffn_dim: 384
  dropout: 0.0
  pre_norm: true
  positions: none
  learned_positions: 512
  place_embeddings: 0
  counters:
    read: Count(["<0>", "<1>", "<2>", "<3>", "<4>", "<5>", "<6>", "<7>", "<8>", "<9>", "<(+>", "<(->", "<take+>", "<take->", "<)>", "<P+>", "<P->"])
    mark: Count(["<pop+>", "<pop->", "<(+>", "<(->", "<take+>", "<take->", "<)>", "<P+>", "<P->", "<S+>", "<S->", "<F+>", "<F->", "<]>", "<s+>", "<s->", "<p+>", "<p->", "<row>", "<answer+>", "<answer->", "<add+>", "<add->", "<sub+>", "<sub->", "<neg+>", "<neg->", "<total>", "<times>", "<mul>", "<read>", "<gather>", "<done>", "<+>", "<->"])
    column: Count(since=["<pop+>", "<pop->", "<(+>", "<(->", "<take+>", "<take->", "<)>", "<P+>", "<P->", "<S+>", "<S->", "<F+>", "<F->", "<]>", "<s+>", "<s->", "<p+>", "<p->", "<row>", "<answer+>", "<answer->", "<add+>", "<add->", "<sub+>", "<sub->", "<neg+>", "<neg->", "<total>", "<times>", "<mul>", "<read>", "<gather>", "<done>", "<+>", "<->"])
    line: Count(["<P+>", "<P->", "<S+>", "<S->", "<F+>", "<F->", "<answer+>", "<answer->", "<add+>", "<add->", "<sub+>", "<sub->", "<neg+>", "<neg->", "<total>", "<times>", "<mul>", "<read>", "<gather>"])
    item: Count(["<)>", "<P+>", "<P->", "<S+>", "<S->", "<F+>", "<F->", "<]>", "<s+>", "<s->", "<p+>", "<p->", "<row>"])
    pops: Count(["<pop+>", "<pop->", "<(+>", "<(->", "<]>", "<s+>", "<s->", "<p+>", "<p->", "<row>", "<add+>", "<add->", "<sub+>", "<sub->", "<mul>"])
    part: Count(["<total>", "<times>", "<mul>", "<read>"], since=["<)>", "<P+>", "<P->", "<S+>", "<S->", "<F+>", "<F->"])
    round: Count("<times>", since="<done>")
    busy: Count(["<P+>", "<P->", "<S+>", "<S->", "<F+>", "<F->", "<]>", "<s+>", "<s->", "<p+>", "<p->", "<answer+>", "<answer->", "<add+>", "<add->", "<sub+>", "<sub->", "<times>"], since=["<row>", "<done>", "<+>", "<->"])
    needs_above: Count(["<P+>", "<P->", "<S+>", "<S->", "<F+>", "<F->", "<answer+>", "<answer->", "<add+>", "<add->", "<sub+>", "<sub->", "<total>"], since=["<]>", "<s+>", "<s->", "<p+>", "<p->", "<row>", "<times>", "<+>", "<->"])
    past_popped: Count(["<row>", "<neg+>", "<neg->", "<total>", "<gather>", "<+>", "<->"], since=["<]>", "<s+>", "<s->", "<p+>", "<p->", "<add+>", "<add->", "<sub+>", "<sub->", "<times>"])
    totalling: Count("<total>", since="<times>")
    gathering: Count("<gather>", since="<done>")
  encoder_pattern: null
  decoder_pattern: At(mark="mark", column=0) | At(item="pops", column="round", part=0) & When(totalling=0) | At(item="pops-1", column="column+1", part=0) & When(past_popped=0) | At(line="line-1", column="column+1") & When(needs_above=1) | At(line="line-2", column="column+2") & When(totalling=1) | At(item="item", part="2*column+3", column=1) & When(gathering=1) | At(line="line-2", column="column-round+3") & When(gathering=1)
  cross_pattern: At(position="read") & When(busy=0)
  segment_token_id: null
  null_key: true
  offset_bias: true
  encoder_bias: null
  decoder_bias: null
  cross_bias: null
  initial_offset_bias: random
  max_source_length: 1000000
  row_for_each_token_before: null
  max_working_length: 2000000
  warn_on_long_input: false
tokenizer:
  reverse: true
data:
  validation_size: 100
  test_size: 200
training:
  steps: 3000
  batch_size: 256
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
  evaluate_every: 1000
  checkpoint_every: 1000
  keep: last
  patience: null
  start_from: null
  trackers: []
