# Model-written items. The path is relative to the folder that the harness runs in.
dataset_path: json
dataset_kwargs:
  data_files:
    test: questions.jsonl
test_split: test
