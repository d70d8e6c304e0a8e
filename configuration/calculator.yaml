# Any expression of whole numbers with +, -, * and parentheses. docs/calculator.md explains the working and its marks.
format_version: 3
task: calculator
model:
  d_model: 96
  encoder_layers: 0
  decoder_layers: 1
  num_attention_heads: 6
  ffn_dim: 384
  positions: none
  counters:
    # Where a token stands.
    read: Count(["<0>", "<1>", "<2>", "<3>", "<4>", "<5>", "<6>", "<7>", "<8>", "<9>",
      "<(+>", "<(->", "<take+>", "<take->", "<)>", "<P+>", "<P->"])
    mark: Count(["<pop+>", "<pop->", "<(+>", "<(->", "<take+>", "<take->", "<)>", "<P+>", "<P->", "<S+>", "<S->",
      "<F+>", "<F->", "<]>", "<s+>", "<s->", "<p+>", "<p->", "<row>", "<answer+>", "<answer->", "<add+>", "<add->",
      "<sub+>", "<sub->", "<neg+>", "<neg->", "<total>", "<times>", "<mul>", "<read>", "<gather>", "<done>", "<+>", "<->"])
    column: Count(since=["<pop+>", "<pop->", "<(+>", "<(->", "<take+>", "<take->", "<)>", "<P+>", "<P->", "<S+>", "<S->",
      "<F+>", "<F->", "<]>", "<s+>", "<s->", "<p+>", "<p->", "<row>", "<answer+>", "<answer->", "<add+>", "<add->",
      "<sub+>", "<sub->", "<neg+>", "<neg->", "<total>", "<times>", "<mul>", "<read>", "<gather>", "<done>", "<+>", "<->"])
    line: Count(["<P+>", "<P->", "<S+>", "<S->", "<F+>", "<F->", "<answer+>", "<answer->", "<add+>", "<add->",
      "<sub+>", "<sub->", "<neg+>", "<neg->", "<total>", "<times>", "<mul>", "<read>", "<gather>"])
    item: Count(["<)>", "<P+>", "<P->", "<S+>", "<S->", "<F+>", "<F->", "<]>", "<s+>", "<s->", "<p+>", "<p->", "<row>"])
    pops: Count(["<pop+>", "<pop->", "<(+>", "<(->", "<]>", "<s+>", "<s->", "<p+>", "<p->", "<row>",
      "<add+>", "<add->", "<sub+>", "<sub->", "<mul>"])
    part: Count(["<total>", "<times>", "<mul>", "<read>"], since=["<)>", "<P+>", "<P->", "<S+>", "<S->", "<F+>", "<F->"])
    round: Count("<times>", since="<done>")
    # Which keys a step needs.
    busy: Count(["<P+>", "<P->", "<S+>", "<S->", "<F+>", "<F->", "<]>", "<s+>", "<s->", "<p+>", "<p->", "<answer+>",
      "<answer->", "<add+>", "<add->", "<sub+>", "<sub->", "<times>"], since=["<row>", "<done>", "<+>", "<->"])
    needs_above: Count(["<P+>", "<P->", "<S+>", "<S->", "<F+>", "<F->", "<answer+>", "<answer->", "<add+>", "<add->",
      "<sub+>", "<sub->", "<total>"], since=["<]>", "<s+>", "<s->", "<p+>", "<p->", "<row>", "<times>", "<+>", "<->"])
    past_popped: Count(["<row>", "<neg+>", "<neg->", "<total>", "<gather>", "<+>", "<->"],
      since=["<]>", "<s+>", "<s->", "<p+>", "<p->", "<add+>", "<add->", "<sub+>", "<sub->", "<times>"])
    totalling: Count("<total>", since="<times>")
    gathering: Count("<gather>", since="<done>")
  # The last mark; the top of the stack; the popped item; the line above; and three keys for the totals of a product.
  decoder_pattern: >-
    At(mark="mark", column=0)
    | At(item="pops", column="round", part=0) & When(totalling=0)
    | At(item="pops-1", column="column+1", part=0) & When(past_popped=0)
    | At(line="line-1", column="column+1") & When(needs_above=1)
    | At(line="line-2", column="column+2") & When(totalling=1)
    | At(item="item", part="2*column+3", column=1) & When(gathering=1)
    | At(line="line-2", column="column-round+3") & When(gathering=1)
  cross_pattern: At(position="read") & When(busy=0)
  offset_bias: true
  null_key: true
  max_source_length: 1000000
  max_working_length: 2000000
  warn_on_long_input: false
tokenizer:
  reverse: true
training:
  steps: 3000
  batch_size: 256
  optimizer: muon
  muon_learning_rate: 0.01
  learning_rate: 0.005
  weight_decay: 0.1
  warmup_steps: 50
  evaluate_every: 1000
  checkpoint_every: 1000
  keep: last
