site_name: fstlm
use_directory_urls: false # so that the built site opens from a folder
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
exclude_docs: |
  hooks.py
  __pycache__/
hooks:
  - docs/hooks.py

theme:
  name: readthedocs
  navigation_depth: 3
  highlightjs: false # it would be fetched from another site
markdown_extensions:
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            filters:
              - "!^_"
              - "^__(call|matmul|or|add|contains|rshift)__$"
              - "!^(loss|token_losses|rate|to|held_out)$" # only the training loop calls these
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Getting started: index.md
  - Tutorial: tutorial.md
  - Guides:
      - guides/surprisal.md
      - guides/sentences.md
      - guides/errors.md
      - guides/jobs.md
      - guides/constrained-generation.md
      - guides/generation.md
      - guides/grammars.md
      - guides/phonemes.md
      - guides/proteins.md
      - guides/transducers.md
      - guides/testing.md
      - guides/models.md
      - guides/lm-eval.md
      - guides/attention-heads.md
      - Train a small model:
          - guides/training.md
          - guides/multihash.md
          - guides/hici.md
          - guides/numvalue.md
  - Concepts:
      - concepts/transduced-models.md
      - concepts/words.md
      - concepts/tokenizers.md
      - concepts/search.md
      - concepts/glossary.md
  - Speed and error: figures.md
  - Reference:
      - reference/commands.md
      - reference/models.md
      - reference/transducers.md
      - reference/grammars.md
      - reference/testing.md
      - reference/harness.md
      - reference/neural.md
      - reference/probes.md
      - reference/files.md
      - reference/grammar-files.md
      - reference/stored-formats.md
