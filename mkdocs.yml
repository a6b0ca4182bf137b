site_name: fastmlp
use_directory_urls: false  # The built site then also works from the file system.

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

nav:
  - Contents: index.md
  - Install: install.md
  - Tables:
      - Worked guide: guide.md
      - Table estimators: tables.md
      - Contributions, constraints and quantiles: decisions.md
      - Command line: command-line.md
      - Reading and writing tables: files.md
  - Networks:
      - Moving from scikit-learn: scikit-learn.md
      - Smooth functions: smooth-fitting.md
      - Tutorial: tutorial.md
      - Network: network.md
  - Deployment and scale:
      - Model file: model-file.md
      - ONNX and C: export.md
      - Large data: scale.md
      - Dask: dask.md
      - GPU: gpu.md
  - Reference:
      - Overview: api.md
      - reference/tables.md
      - reference/mlp.md
      - reference/network.md
      - reference/plots.md
      - reference/files.md
      - reference/evaluation.md
  - Project:
      - Benchmarks: benchmarks.md
      - Limits: limits.md
      - Architecture: architecture.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            filters: ["!^_", "!^from_(model|predictor)$"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
