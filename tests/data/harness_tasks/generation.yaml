include: common.yml
task: local_generation
output_type: generate_until
doc_to_text: context
doc_to_target: " {{choices[answer]}}"
generation_kwargs:
  until: [",", ".", "\n"]
  max_gen_toks: 3
metric_list:
  - metric: exact_match
    aggregation: mean
    higher_is_better: true
